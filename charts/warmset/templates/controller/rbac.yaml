apiVersion: v1
kind: ServiceAccount
metadata: {{- include "warmset.metadata" (list $ "controller") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "warmset.clusterMetadata" (list $ "controller") | nindent 2 }}
rules:
  # The Secrets that claims name. It cannot list them.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  # Which node a token is from.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # It lifts the gates of waiting pods, labels warm nodes, and writes the status of claims.
  - {apiGroups: [""], resources: [pods, nodes, persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [warmset-webhook]
    verbs: [get, patch]
  # The controller only reads these and creates Events. The rest is for csi-provisioner and
  # csi-resizer.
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
  # csi-provisioner publishes each node's room, in objects that it gives to the Deployment.
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
---
{{ include "warmset.binding" (list $ "Role" "controller") }}
