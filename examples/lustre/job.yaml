apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: calls
  annotations:
    warmset.io/source: file:///mnt/lustre/speech/calls/
spec:
  storageClassName: warmset
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 1Ti}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: checksum
spec:
  template:
    spec:
      restartPolicy: Never
      # Files keep their owners and modes, so the job needs the share's group.
      securityContext: {runAsUser: 1000, supplementalGroups: [2001]}
      containers:
        - name: checksum
          image: busybox:1.37
          command: [find, /data, -type, f, -exec, sha256sum, "{}", +]
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: calls}}
