# Refuses to uninstall while volumes exist: without the driver, pods could not terminate, and
# volumes would keep their finalizers. It also refuses while a node has unsent files, which nothing
# would upload. The hook has its own service account, so that an install that failed early can be
# removed too.
{{- $component := list $ "check-uninstall" }}
{{- $hook := include "warmset.hookAnnotations" "pre-delete" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- $hook | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "warmset.clusterMetadata" $component | nindent 2 }}
  {{- $hook | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [persistentvolumes, nodes], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
---
{{ include "warmset.binding" (list $ "ClusterRole" "check-uninstall") }}
{{- $hook | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- $hook | nindent 2 }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      {{- include "warmset.scheduling" (list $ .Values.controller) | nindent 6 }}
      serviceAccountName: warmset-check-uninstall
      restartPolicy: Never
      containers:
        - name: check
          {{- include "warmset.image" . | nindent 10 }}
          {{- include "warmset.unprivileged" (list $ 65532) | nindent 10 }}
          args: [check-uninstall]
          resources: {{ toJson .Values.controller.resources }}
