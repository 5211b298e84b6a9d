# Values for the chart. Helm does not merge lists, so add this entry to your existing origins.
config:
  origins:
    - prefix: hdfs://warehouse/
      namenodes: [https://nn1.corp.example:9871, https://nn2.corp.example:9871]
      user: training
      namespaces: [ranking]
      bandwidthPerNode: 500Mi # Leaves bandwidth for other HDFS users.
