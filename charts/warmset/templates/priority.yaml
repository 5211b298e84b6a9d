# For the pods that a rolling update starts before it stops the old ones. With a system class, an
# upgrade would evict a job from a full node to fit the new pod.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "warmset.clusterMetadata" (list $ "high") | nindent 2 }}
value: 1000000000
preemptionPolicy: Never
---
# Otherwise any pod could outrank the jobs around it, and the sidecar that serves them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "warmset.clusterMetadata" (list $ "high") | nindent 2 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    - expression: >-
        !has(object.spec.priorityClassName) || object.spec.priorityClassName != 'warmset-high' ||
        request.namespace == {{ squote .Release.Namespace }}
      message: the PriorityClass warmset-high is only for warmset's own pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "warmset.clusterMetadata" (list $ "high") | nindent 2 }}
spec:
  policyName: warmset-high
  validationActions: [Deny]
---
# Some clusters, such as GKE, allow a system PriorityClass only in a namespace that has a quota for
# it.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "warmset.metadata" (list $ "critical") | nindent 2 }}
spec:
  hard: {pods: "100000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
