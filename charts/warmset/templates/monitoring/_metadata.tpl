{{/* Takes (list $ NAME LABELS): metadata with the labels by which another program finds the object. */}}
{{- define "warmset.foundMetadata" -}}
{{- $metadata := include "warmset.metadata" (initial .) | fromYaml }}
{{- $_ := merge $metadata.labels (last .) }}
{{- toYaml $metadata }}
{{- end }}
