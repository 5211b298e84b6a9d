# Rejects an invalid configuration before it reaches any running pod. Helm creates the ConfigMap
# before the Job.
{{- $component := list $ "check-config" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- include "warmset.hookAnnotations" "pre-install,pre-upgrade" | nindent 2 }}
data: {{- include "warmset.configData" . | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "warmset.metadata" $component | nindent 2 }}
  {{- include "warmset.hookAnnotations" "pre-install,pre-upgrade" | nindent 2 }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      {{- include "warmset.scheduling" (list $ .Values.controller) | nindent 6 }}
      automountServiceAccountToken: false
      restartPolicy: Never
      containers:
        - name: check
          {{- include "warmset.image" . | nindent 10 }}
          {{- include "warmset.unprivileged" 65532 | nindent 10 }}
          args: [check-config, /etc/warmset/config.yaml]
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/warmset, readOnly: true}
      volumes:
        - {name: config, configMap: {name: warmset-check-config}}
