{{- with .Values.metrics }}
{{- if .podMonitor.enabled }}
{{- if not .enabled }}{{ fail "metrics.podMonitor.enabled needs metrics.enabled" }}{{ end -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "warmset.metadataWithLabels" (list $ "metrics" .podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "warmset.selector" (list $ "sidecar") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ quote .podMonitor.interval }}
      # The alerts and the dashboard depend on these two labels.
      relabelings:
        - {action: replace, targetLabel: job, replacement: warmset}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "warmset.metadataWithLabels" (list $ "driver" .podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- omit (include "warmset.selector" (list $ "") | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 6 }}
  podMetricsEndpoints:
    - port: driver-metrics
      interval: {{ quote .podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: warmset-driver}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- end }}
