# The controller fills both. They are empty here, so that every rendering of the chart is the same.
apiVersion: v1
kind: Secret
metadata: {{- include "warmset.metadata" (list $ "authority") | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "warmset.metadata" (list $ "authority") | nindent 2 }}
