# The controller fills in caBundle, so that the chart always renders the same.
{{- define "warmset.webhook" -}}
admissionReviewVersions: [v1]
clientConfig:
  service: {namespace: {{ .Release.Namespace | quote }}, name: warmset-controller, port: 443, path: /admit}
# While the controller is down, objects are admitted unchanged.
failurePolicy: Ignore
timeoutSeconds: 5
sideEffects: None
# Another webhook may add a volume or an annotation.
reinvocationPolicy: IfNeeded
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "warmset.clusterMetadata" (list $ "webhook") | nindent 2 }}
webhooks:
  - name: pods.warmset.io
    {{- include "warmset.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [warmset]}
    matchConditions:
      - name: unscheduled
        expression: "!has(object.spec.nodeName) || object.spec.nodeName == ''"
      - name: has-claims
        expression: >-
          has(object.spec.volumes) &&
          object.spec.volumes.exists(v, has(v.persistentVolumeClaim) || has(v.ephemeral))
  - name: claims.warmset.io
    {{- include "warmset.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE, UPDATE]}
    matchConditions:
      # Skips other updates, so that binding, status and finalizers never wait for the webhook.
      - name: new-or-options-changed
        expression: >-
          request.operation == 'CREATE' ||
          [[object.metadata, oldObject.metadata], [oldObject.metadata, object.metadata]].exists(m,
          has(m[0].annotations) && m[0].annotations.exists(k, k.startsWith('warmset.io/') &&
          !(has(m[1].annotations) && k in m[1].annotations && m[1].annotations[k] == m[0].annotations[k])))
