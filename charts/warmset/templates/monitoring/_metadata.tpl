{{/* Takes (list $ NAME LABELS): metadata plus the labels that Prometheus or Grafana selects by. */}}
{{- define "warmset.metadataWithLabels" -}}
{{- $metadata := include "warmset.metadata" (initial .) | fromYaml }}
{{- $_ := merge $metadata.labels (last .) }}
{{- toYaml $metadata }}
{{- end }}
