# Values for the chart. Helm does not merge lists, so add this entry to your existing origins.
config:
  origins:
    - prefix: file:///mnt/lustre/speech/
      readAs: {uid: 2001, gid: 2001} # The share squashes root.
      namespaces: [speech]
