apiVersion: batch/v1
kind: Job
metadata:
  name: train-many
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        warmset.io/placement: wait
        warmset.io/wait-timeout: 2h # Then start anyway, and read what is missing from the bucket.
    spec:
      restartPolicy: Never
      subdomain: train-many
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {batch.kubernetes.io/job-name: train-many}}
      containers:
        - name: train
          image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
          command:
            - sh
            - -c
            - >-
              exec torchrun --nnodes=2 --nproc-per-node=8 --node-rank=$JOB_COMPLETION_INDEX
              --master-addr=train-many-0.train-many /code/train.py /data
          resources: {limits: {nvidia.com/gpu: 8}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: code, mountPath: /code}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: photos}}
        - {name: code, configMap: {name: train}}
        - {name: shm, emptyDir: {medium: Memory}}
---
# Gives each pod a DNS name, by which the ranks find the master.
apiVersion: v1
kind: Service
metadata:
  name: train-many
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train-many}
