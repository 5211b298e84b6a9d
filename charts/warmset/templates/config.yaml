apiVersion: v1
kind: ConfigMap
metadata: {{- include "warmset.metadata" (list $ "config") | nindent 2 }}
data: {{- include "warmset.configData" . | nindent 2 }}
