{{- if include "warmset.openshift" . -}}
# The node pods need host paths, host PIDs and root, which no narrower built-in SCC allows together.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "warmset.metadata" (list $ "privileged") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:openshift:scc:privileged
subjects:
  {{- range list "plugin" "sidecar" }}
  - {kind: ServiceAccount, name: warmset-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- if .Values.controller.hostNetwork }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "warmset.metadata" (list $ "host-network") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:openshift:scc:hostnetwork-v2
subjects:
  - {kind: ServiceAccount, name: warmset-controller, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
