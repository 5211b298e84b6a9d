apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
          command: [torchrun, --standalone, --nproc-per-node=1, /code/train.py, /data]
          resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: code, mountPath: /code}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: photos}}
        - {name: code, configMap: {name: train}}
        # A DataLoader's workers hand batches over in shared memory.
        - {name: shm, emptyDir: {medium: Memory}}
