# This account has no RBAC permissions. It exists for a cloud's web identity or pod identity.
apiVersion: v1
kind: ServiceAccount
automountServiceAccountToken: false
metadata: {{- include "warmset.metadata" (list $ "sidecar") | nindent 2 }}
  annotations: {{ toJson .Values.sidecar.serviceAccountAnnotations }}
