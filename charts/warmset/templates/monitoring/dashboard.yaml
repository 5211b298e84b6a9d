{{- if .Values.metrics.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "warmset.metadataWithLabels" (list $ "dashboard" .Values.metrics.dashboard.labels) | nindent 2 }}
data:
  warmset.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
