apiVersion: v1
kind: ConfigMap
metadata: {{- include "warmset.metadata" (list $ "config") | nindent 2 }}
data: {{- include "warmset.configData" . | nindent 2 }}
  krb5.conf: {{ quote .Values.sidecar.krb5Conf }}
