apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: llm
  annotations:
    # Give each model version its own prefix and claim, so that no replica sees a mix of two.
    warmset.io/source: s3://models/llm/v3/
    warmset.io/refresh: never
    warmset.io/secret: s3-reader
    warmset.io/prewarm: all
    warmset.io/prewarm-copies: "2"
    warmset.io/prewarm-nodes: pool=serving
spec:
  storageClassName: warmset
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 50Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
spec:
  replicas: 2
  selector: {matchLabels: {app: llm}}
  template:
    metadata:
      labels: {app: llm}
    spec:
      nodeSelector: {pool: serving}
      containers:
        - name: server
          image: vllm/vllm-openai:v0.6.4
          args: [--model=/model, --served-model-name=llm]
          resources: {limits: {nvidia.com/gpu: 1}}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2}
          volumeMounts:
            - {name: model, mountPath: /model}
      volumes:
        - {name: model, persistentVolumeClaim: {claimName: llm}}
---
apiVersion: v1
kind: Service
metadata:
  name: llm
spec:
  selector: {app: llm}
  ports:
    - {name: http, port: 80, targetPort: http}
