apiVersion: v1
kind: ServiceAccount
metadata: {{- include "warmset.metadata" (list $ "controller") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "warmset.clusterMetadata" (list $ "controller") | nindent 2 }}
rules:
  # To read the Secrets that claims name. The controller cannot list Secrets.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  # To verify a plugin's token, and learn which node it belongs to.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # To remove the scheduling gates of waiting pods, label warm nodes and remove their start-up
  # taints, and write the status of claims.
  - {apiGroups: [""], resources: [pods, nodes, persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [warmset-webhook, warmset-rollback]
    verbs: [get, patch]
  {{- if (.Values.kueue).enabled }}
  - {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks, workloads], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks/status, workloads/status], verbs: [patch]}
  {{- end }}
  # The controller reads these, creates Events, and creates volumes while no node runs the driver.
  # The rest is for csi-provisioner and csi-resizer.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
{{ include "warmset.binding" (list $ "ClusterRole" "controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "warmset.metadata" (list $ "controller") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    resourceNames: [warmset-authority]
    verbs: [get, patch]
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    {{- $driver := include "warmset.driver" . | replace "." "-" }}
    resourceNames: [warmset-controller, {{ $driver }}, external-resizer-{{ $driver }}]
    verbs: [get, update, patch]
  # csi-provisioner publishes each node's available capacity, in objects that the Deployment owns.
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
---
{{ include "warmset.binding" (list $ "Role" "controller") }}
