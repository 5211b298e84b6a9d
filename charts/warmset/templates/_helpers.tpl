{{/* The driver's name is fixed, so a cluster has only one release, and object names need no
release prefix. */}}
{{- define "warmset.driver" -}}
csi.warmset.io
{{- end }}

{{- define "warmset.controllerHost" -}}
warmset-controller.{{ .Release.Namespace }}.svc
{{- end }}

{{/* These take (list $ COMPONENT). */}}
{{- define "warmset.selector" -}}
app.kubernetes.io/name: warmset
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "warmset.labels" -}}
{{ include "warmset.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The chart's labels override podLabels, because selectors depend on them. */}}
{{- define "warmset.podLabels" -}}
{{ merge (include "warmset.labels" . | fromYaml) (first .).Values.podLabels | toYaml }}
{{- end }}

{{- define "warmset.clusterMetadata" -}}
name: warmset-{{ last . }}
labels: {{- include "warmset.labels" . | nindent 2 }}
{{- end }}

{{- define "warmset.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "warmset.clusterMetadata" . }}
{{- end }}

{{- define "warmset.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes (list $ VALUES), where VALUES is .Values.controller or .Values.nodes. */}}
{{- define "warmset.scheduling" -}}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
enableServiceLinks: false
{{- end }}

{{/* Takes the uid. */}}
{{- define "warmset.unprivileged" -}}
securityContext:
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  runAsNonRoot: {{ ne . 0 }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "warmset.configData" -}}
config.yaml: {{ toYaml .Values.config | quote }}
{{- end }}

{{/* Takes (list $ KIND COMPONENT): binds the component's Role or ClusterRole to its service
account. The metadata comes last, so that a caller can add to it. */}}
{{- define "warmset.binding" -}}
{{- $root := first . }}
{{- $kind := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: warmset-{{ last . }}}
subjects:
  - {kind: ServiceAccount, name: warmset-{{ last . }}, namespace: {{ $root.Release.Namespace | quote }}}
metadata: {{- include (eq $kind "Role" | ternary "warmset.metadata" "warmset.clusterMetadata") . | nindent 2 }}
{{- end }}
