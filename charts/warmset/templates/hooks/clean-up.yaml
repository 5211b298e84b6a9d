# Removes warmset's scheduling gates from pods and its labels from nodes. The webhook configuration
# and the controller's role are already deleted, so a replica that is still terminating cannot add
# them again.
{{- $component := list $ "clean-up" }}
{{- $hook := include "warmset.hookAnnotations" "post-delete" }}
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
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, patch]}
---
{{ include "warmset.binding" (list $ "ClusterRole" "clean-up") }}
{{- $hook | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- $hook | nindent 2 }}
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      {{- include "warmset.scheduling" (list $ .Values.controller) | nindent 6 }}
      serviceAccountName: warmset-clean-up
      restartPolicy: Never
      containers:
        - name: clean-up
          {{- include "warmset.image" . | nindent 10 }}
          {{- include "warmset.unprivileged" (list $ 65532) | nindent 10 }}
          args: [clean-up]
          resources: {{ toJson .Values.controller.resources }}
