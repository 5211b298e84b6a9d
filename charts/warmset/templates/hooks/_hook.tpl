{{/* Takes the hook's events. A failed hook is kept until the next attempt, for its log. */}}
{{- define "warmset.hookAnnotations" -}}
annotations:
  helm.sh/hook: {{ . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}
