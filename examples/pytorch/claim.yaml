apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: photos
  annotations:
    warmset.io/source: s3://datasets/photos/ # CLASS/NAME.jpg
    warmset.io/secret: s3-reader
spec:
  storageClassName: warmset
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 200Gi}} # The maximum cache size on each node.
