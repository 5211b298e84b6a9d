apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "warmset.driver" . }}
  labels: {{- include "warmset.labels" (list $ "driver") | nindent 4 }}
spec:
  attachRequired: false
  podInfoOnMount: true
  # Sends a new claim's first pod to a node whose cache has room.
  storageCapacity: true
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
allowVolumeExpansion: true
volumeBindingMode: {{ .Values.storageClass.volumeBindingMode }}
