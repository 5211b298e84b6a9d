{{- if .Values.metrics.enabled -}}
# A headless Service whose name resolves to every sidecar, for `helm test` and for scrapers that use
# DNS discovery.
apiVersion: v1
kind: Service
metadata: {{- include "warmset.metadata" (list $ "metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "warmset.selector" (list $ "sidecar") | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int .Values.metrics.port }}, targetPort: metrics}
{{- end }}
