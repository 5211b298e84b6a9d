{{/* Takes the events. A failed hook stays, for its log, until the next try. */}}
{{- define "warmset.hookAnnotations" -}}
annotations:
  helm.sh/hook: {{ . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}
