# It may do nothing in the cluster. A cloud's web identity or pod identity is tied to it.
apiVersion: v1
kind: ServiceAccount
automountServiceAccountToken: false
metadata: {{- include "warmset.metadata" (list $ "sidecar") | nindent 2 }}
  annotations: {{ toJson .Values.sidecar.serviceAccountAnnotations }}
