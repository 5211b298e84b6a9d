# With no driver, a pod could not finish deleting, and a volume would keep its finalizer.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "warmset.metadata" (list $ "check-uninstall") | nindent 2 }}
  {{- include "warmset.hookAnnotations" "pre-delete" | nindent 2 }}
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      {{- include "warmset.scheduling" (list $ .Values.controller) | nindent 6 }}
      serviceAccountName: warmset-controller
      restartPolicy: Never
      containers:
        - name: check
          {{- include "warmset.image" . | nindent 10 }}
          {{- include "warmset.unprivileged" 65532 | nindent 10 }}
          args: [check-uninstall]
          resources: {{ toJson .Values.controller.resources }}
