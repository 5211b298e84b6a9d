# Rejects a configuration that is invalid, or that drops an origin in use, before it reaches any
# running pod. It then replaces a CSIDriver whose immutable fields are out of date. It runs for an
# install too, since Argo CD treats every sync as one. Helm creates the Job last.
{{- $component := list $ "check-config" }}
{{- $hook := include "warmset.hookAnnotations" "pre-install,pre-upgrade" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- $hook | nindent 2 }}
data: {{- include "warmset.configData" . | nindent 2 }}
---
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
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    resourceNames: [{{ include "warmset.driver" . }}]
    verbs: [get, delete, create, patch]
---
{{ include "warmset.binding" (list $ "ClusterRole" "check-config") }}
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
      serviceAccountName: warmset-check-config
      restartPolicy: Never
      containers:
        - name: check
          {{- include "warmset.image" . | nindent 10 }}
          {{- include "warmset.unprivileged" (list $ 65532) | nindent 10 }}
          args: [prepare-upgrade, /etc/warmset/config.yaml]
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/warmset, readOnly: true}
      volumes:
        - {name: config, configMap: {name: warmset-check-config}}
