apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clicks
  annotations:
    warmset.io/source: hdfs://warehouse/features/clicks/
    warmset.io/prewarm: "*.parquet, !_temporary/"
    warmset.io/prewarm-copies: "2"
    warmset.io/refresh: 0 3 * * * # In UTC. Only new and changed files are fetched.
spec:
  storageClassName: warmset
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 500Gi}}
