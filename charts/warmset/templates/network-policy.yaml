{{- define "warmset.fromComponent" -}}
{podSelector: {matchLabels: {{ include "warmset.selector" . | fromYaml | toJson }}}}
{{- end }}

{{/* Takes (list $ COMPONENT). A caller adds the rules. */}}
{{- define "warmset.ingressPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "warmset.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "warmset.selector" . | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}

{{/* A rule with an empty `from` would admit everyone. */}}
{{- define "warmset.scraperRule" -}}
{{- with .Values.networkPolicy.metricsFrom -}}
- ports: [{port: driver-metrics}]
  from: {{ toJson . }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{ include "warmset.ingressPolicy" (list $ "controller") }}
  ingress:
    - ports: [{port: nodes}]
      from:
        - {{ include "warmset.fromComponent" (list $ "plugin") }}
    # Open to all: the API server is not a pod, and its addresses differ between clusters.
    - ports: [{port: webhook}]
    {{- include "warmset.scraperRule" . | nindent 4 }}
---
{{ include "warmset.ingressPolicy" (list $ "plugin") }}
  ingress: {{- include "warmset.scraperRule" . | nindent 4 }}
---
{{ include "warmset.ingressPolicy" (list $ "sidecar") }}
  ingress:
    - ports: [{port: peers}]
      from:
        - {{ include "warmset.fromComponent" (list $ "sidecar") }}
    - ports: [{port: metrics}]
      from:
        - {{ include "warmset.fromComponent" (list $ "test") }}
        {{- range .Values.networkPolicy.metricsFrom }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
