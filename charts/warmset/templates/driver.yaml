apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "warmset.driver" . }}
  labels: {{- include "warmset.labels" (list $ "driver") | nindent 4 }}
spec:
  attachRequired: false
  podInfoOnMount: true
  # Any other policy may have kubelet walk every file.
  fsGroupPolicy: None
  volumeLifecycleModes: [Persistent]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ .Values.storageClass.name | quote }}
  labels: {{- include "warmset.labels" (list $ "driver") | nindent 4 }}
provisioner: {{ include "warmset.driver" . }}
# This deletes the PersistentVolume, and never any data at the origin.
reclaimPolicy: Delete
volumeBindingMode: {{ .Values.storageClass.volumeBindingMode }}
