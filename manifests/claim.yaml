apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: demo
  annotations:
    warmset.io/source: s3://datasets/demo/
    warmset.io/secret: s3-reader # Leave it out for a public bucket.
spec:
  storageClassName: warmset
  accessModes: [ReadOnlyMany]
  resources:
    requests:
      storage: 10Gi # The maximum cache size on each node.
