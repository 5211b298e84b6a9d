apiVersion: v1
kind: ServiceAccount
metadata: {{- include "warmset.metadata" (list $ "plugin") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "warmset.metadata" (list $ "plugin") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [warmset-authority], verbs: [get]}
---
{{ include "warmset.binding" (list $ "Role" "plugin") }}
