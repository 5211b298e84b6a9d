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

{{/* Each of these two gives "true" or "". After `helm upgrade --reuse-values`, any value that the
earlier release lacked is missing. */}}
{{- define "warmset.openshift" -}}
{{- $value := toString .Values.openshift | replace "<nil>" "auto" }}
{{- if or (eq $value "true") (and (eq $value "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end }}
{{- end }}

{{- define "warmset.seLinux" -}}
{{- $value := toString (.Values.seLinux).enabled }}
{{- if or (eq $value "true") (and (eq $value "auto") (include "warmset.openshift" .)) }}true{{ end }}
{{- end }}

{{- define "warmset.sidecarGrace" -}}
{{- $value := .Values.sidecar.graceSeconds }}
{{- eq (toString $value) "auto" | ternary (div (mul .Values.nodes.graceSeconds 9) 10) (int $value) }}
{{- end }}

{{/* Takes (list $ VALUES), where VALUES is .Values.controller or .Values.nodes. warmset's own pods
tolerate its start-up taints, or nothing would remove them. */}}
{{- define "warmset.scheduling" -}}
{{- $tolerations := (last .).tolerations | default list }}
{{- range list "warmset.io/not-ready" "startup-taint.cluster-autoscaler.kubernetes.io/warmset" }}
  {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
{{- end -}}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
nodeSelector: {{ toJson (last .).nodeSelector }}
affinity: {{ toJson ((last .).affinity | default dict) }}
tolerations: {{ toJson $tolerations }}
enableServiceLinks: false
{{- end }}

{{/* Takes (list $ UID). OpenShift assigns each namespace the ids of its unprivileged pods. */}}
{{- define "warmset.unprivileged" -}}
securityContext:
  {{- if or (eq (last .) 0) (not (include "warmset.openshift" (first .))) }}
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  {{- end }}
  runAsNonRoot: {{ ne (last .) 0 }}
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
