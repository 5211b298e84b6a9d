{{- $test := .Values.test -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "warmset.metadata" (list $ "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  {{- include "warmset.scheduling" (list $ .Values.nodes) | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  containers:
    - name: test
      {{- include "warmset.image" . | nindent 6 }}
      {{- include "warmset.unprivileged" (list $ 65532) | nindent 6 }}
      command: [bash, -c, {{ .Files.Get "files/test.sh" | quote }}]
      resources: {{ toJson .Values.plugin.resources }}
      env:
        - {name: CONTROLLER, value: {{ include "warmset.controllerHost" . }}}
        {{- if .Values.metrics.enabled }}
        - {name: SIDECARS, value: warmset-metrics.{{ .Release.Namespace }}.svc}
        - {name: METRICS_PORT, value: "{{ int .Values.metrics.port }}"}
        {{- end }}
  {{- if $test.source }}
        - {name: DATA, value: /data}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    # An ephemeral volume, so that the claim is deleted with the pod.
    - name: data
      ephemeral:
        volumeClaimTemplate:
          metadata:
            annotations:
              warmset.io/source: {{ quote $test.source }}
              warmset.io/secret: {{ quote $test.secret }}
          spec:
            storageClassName: {{ quote .Values.storageClass.name }}
            accessModes: [ReadOnlyMany]
            resources: {requests: {storage: 64Mi}}
  {{- end }}
