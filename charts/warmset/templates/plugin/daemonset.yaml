{{- $component := list $ "plugin" }}
{{- $kubelet := clean .Values.nodes.kubeletDir }}
{{- $grace := int .Values.nodes.graceSeconds }}
{{- if le $grace (int (include "warmset.sidecarGrace" .)) }}
{{- fail "nodes.graceSeconds must be more than sidecar.graceSeconds: when both pods are stopped together, the plugin must outlive the sidecar to keep the mounts" }}
{{- end }}
{{- $level := lookup "v1" "Namespace" "" .Release.Namespace | dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" }}
{{- if and (ne $level "privileged") (not (include "warmset.openshift" .)) }}
{{- fail (printf "the namespace enforces the Pod Security level %s, which forbids a CSI driver; run: kubectl label --overwrite namespace %s pod-security.kubernetes.io/enforce=privileged" $level .Release.Namespace) }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "warmset.metadata" $component | nindent 2 }}
spec:
  updateStrategy:
    # No surge: kubelet cannot register two plugins with the same name.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.nodes.upgradeAtOnce }}}
  selector:
    matchLabels: {{- include "warmset.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warmset.podLabels" $component | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "warmset.scheduling" (list $ .Values.nodes) | nindent 6 }}
      priorityClassName: {{ quote .Values.plugin.priorityClassName }}
      serviceAccountName: warmset-plugin
      # FUSE requests carry the reader's PID in the PID namespace of the process that mounted.
      hostPID: true
      terminationGracePeriodSeconds: {{ add $grace 5 }}
      containers:
        - name: plugin
          {{- include "warmset.image" . | nindent 10 }}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          args:
            - node
            - --node-name=$(NODE_NAME)
            - --namespace={{ .Release.Namespace }}
            - --controller={{ include "warmset.controllerHost" . }}:9443
            - --authority=warmset-authority
            - --token=/etc/warmset/token
            - --kubelet-dir={{ $kubelet }}
            - --ready-file=/tmp/registered
            - --abort-after={{ .Values.plugin.abortAfter }}
            - --grace={{ $grace }}s
            {{- if and (include "warmset.seLinux" .) (.Values.seLinux).mountContext }}
            - --selinux-context={{ .Values.seLinux.mountContext }}
            {{- end }}
            {{- if .Values.metrics.enabled }}
            - --metrics-address=$(POD_IP):{{ int .Values.metrics.port }}
          ports:
            - {name: driver-metrics, containerPort: {{ int .Values.metrics.port }}}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          startupProbe:
            exec: {command: [test, -e, /tmp/registered]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 600
          resources: {{ toJson .Values.plugin.resources }}
          volumeMounts:
            - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
            - {name: run, mountPath: /run/warmset}
            - {name: token, mountPath: /etc/warmset, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: kubelet, hostPath: {path: {{ quote $kubelet }}, type: Directory}}
        - {name: run, hostPath: {path: {{ quote .Values.nodes.runDir }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: warmset.io/controller}
