# The controller stores its certificate authority in these two objects. They are empty here, so that
# the chart always renders the same.
apiVersion: v1
kind: Secret
metadata: {{- include "warmset.metadata" (list $ "authority") | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "warmset.metadata" (list $ "authority") | nindent 2 }}
