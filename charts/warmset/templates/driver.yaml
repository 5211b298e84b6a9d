apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "warmset.driver" . }}
  labels: {{- include "warmset.labels" (list $ "driver") | nindent 4 }}
    {{- if include "warmset.openshift" . }}
    # Without this, OpenShift allows inline volumes only in privileged namespaces.
    security.openshift.io/csi-ephemeral-volume-profile: restricted
    {{- end }}
spec:
  attachRequired: false
  podInfoOnMount: true
  # The scheduler then places a new claim's first pod on a node with enough cache capacity.
  storageCapacity: true
  # The plugin applies fsGroup itself. With any other policy, kubelet may walk every file.
  fsGroupPolicy: None
  # Immutable. The hook check-config replaces an object that has fewer modes.
  volumeLifecycleModes: [Persistent, Ephemeral]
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
