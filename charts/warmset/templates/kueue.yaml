{{- if (.Values.kueue).enabled -}}
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: warmset
  labels: {{- include "warmset.labels" (list $ "controller") | nindent 4 }}
spec:
  controllerName: warmset.io/data-ready
{{- end }}
