# Reads the whole claim twice. The first pass fills the node's cache.
apiVersion: batch/v1
kind: Job
metadata:
  name: demo
spec:
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsUser: 1000, runAsNonRoot: true}
      containers:
        - name: read
          image: busybox:1.37
          command: [sh, -c, 'for pass in 1 2; do time find /data -type f -exec cat {} + | wc -c; done']
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: demo}}
