# For the pods that start beside their predecessors. With a system class, an upgrade would make room
# for them on a full node by evicting a job.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "warmset.clusterMetadata" (list $ "high") | nindent 2 }}
value: 1000000000
preemptionPolicy: Never
---
# Some clusters, GKE among them, admit a system class only where a quota names it.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "warmset.metadata" (list $ "critical") | nindent 2 }}
spec:
  hard: {pods: "100000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
