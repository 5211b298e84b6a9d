# The webhook fails open, so only a request can show that the API server reaches it.
{{- $component := list $ "test-webhook" }}
{{- $hook := include "warmset.hookAnnotations" "test" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- $hook | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- $hook | nindent 2 }}
rules:
  # A dry run needs the same permission as a real request.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create]}
---
{{ include "warmset.binding" (list $ "Role" "test-webhook") }}
{{- $hook | nindent 2 }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- $hook | nindent 2 }}
spec:
  {{- include "warmset.scheduling" (list $ .Values.controller) | nindent 2 }}
  serviceAccountName: warmset-test-webhook
  restartPolicy: Never
  containers:
    - name: test
      {{- include "warmset.image" . | nindent 6 }}
      {{- include "warmset.unprivileged" (list $ 65532) | nindent 6 }}
      args:
        - check-webhook
        - --namespace={{ .Release.Namespace }}
        - --storage-class={{ .Values.storageClass.name }}
      resources: {{ toJson .Values.controller.resources }}
