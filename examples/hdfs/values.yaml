# For the chart. Helm replaces a list whole, so put this entry beside the origins that you have.
config:
  origins:
    - prefix: hdfs://warehouse/
      namenodes: [https://nn1.corp.example:9871, https://nn2.corp.example:9871]
      user: training
      namespaces: [ranking]
      bandwidthPerNode: 500Mi # Leaves some for HDFS's other users.
