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
{{- define "warmset.hasVolumes" -}}
- name: has-claims
  expression: >-
    has(object.spec.volumes) &&
    object.spec.volumes.exists(v, has(v.persistentVolumeClaim) || has(v.ephemeral) ||
    (has(v.csi) && v.csi.driver == {{ include "warmset.driver" . | squote }}))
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
      {{- include "warmset.hasVolumes" . | nindent 6 }}
  # A second `kubectl apply` of a pod would otherwise try to remove the affinity that was added.
  - name: pod-updates.warmset.io
    {{- include "warmset.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    matchConditions:
      - name: affinity-changed
        expression: >-
          has(oldObject.spec.affinity) && has(object.spec.affinity) &&
          object.spec.affinity != oldObject.spec.affinity
      {{- include "warmset.hasVolumes" . | nindent 6 }}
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
---
# Keeps the CSIDriver's immutable modes as they are during a rollback to a release that has fewer. It
# is a separate object because Helm deletes such objects only after it has updated the others.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "warmset.clusterMetadata" (list $ "rollback") | nindent 2 }}
webhooks:
  - name: csidrivers.warmset.io
    {{- include "warmset.webhook" . | nindent 4 }}
    rules:
      - {apiGroups: [storage.k8s.io], apiVersions: [v1], resources: [csidrivers], operations: [UPDATE]}
    matchConditions:
      - name: ours
        expression: object.metadata.name == {{ include "warmset.driver" . | squote }}
