# For the chart. Helm replaces a list whole, so put this entry beside the origins that you have.
config:
  origins:
    - prefix: file:///mnt/lustre/speech/
      readAs: {uid: 2001, gid: 2001} # The share squashes root.
      namespaces: [speech]
