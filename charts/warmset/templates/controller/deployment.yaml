{{/* Takes (list $ NAME): an upstream CSI container, up to and including the common arguments.
A caller appends the other arguments. */}}
{{- define "warmset.csiContainer" -}}
{{- $root := first . }}
{{- $values := index $root.Values (last .) }}
{{- $lease := int $root.Values.controller.leaseSeconds -}}
- name: {{ last . }}
  image: {{ printf "%s:%s" $values.image.repository (toString $values.image.tag) | quote }}
  imagePullPolicy: {{ $root.Values.image.pullPolicy }}
  {{- include "warmset.unprivileged" (list $root 65532) | nindent 2 }}
  resources: {{ toJson $values.resources }}
  volumeMounts:
    - {name: run, mountPath: /run/warmset}
  args:
    - --csi-address=/run/warmset/csi.sock
    - --retry-interval-max=1m
    - --leader-election
    - --leader-election-namespace={{ $root.Release.Namespace }}
    - --leader-election-lease-duration={{ $lease }}s
    - --leader-election-renew-deadline={{ mul $lease 667 }}ms
    - --leader-election-retry-period={{ mul $lease 133 }}ms
{{- end }}

{{- define "warmset.replicasApart" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- include "warmset.selector" . | nindent 12 }}
{{- end }}

{{- $component := list $ "controller" }}
{{- $hostNetwork := .Values.controller.hostNetwork | default false }}
{{- $webhookPort := int .Values.controller.webhookPort | default ($hostNetwork | ternary 9444 10250) }}
{{- if and $hostNetwork (eq $webhookPort 10250) }}
  {{- fail "controller.webhookPort cannot be 10250 with controller.hostNetwork, since kubelet has that port" }}
{{- end }}
{{- $metricsPort := .Values.metrics.enabled | ternary (int .Values.metrics.port) 0 }}
{{- if ne 3 (list 9443 $webhookPort $metricsPort | uniq | len) }}
  {{- fail "controller.webhookPort, metrics.port and the controller's port 9443 must all differ" }}
{{- end }}
{{- $affinity := include "warmset.replicasApart" $component | fromYaml }}
{{- range $key, $value := .Values.controller.affinity }}{{ $_ := set $affinity $key $value }}{{ end }}
{{- $scheduling := set (omit .Values.controller "affinity") "affinity" $affinity -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "warmset.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    {{- if $hostNetwork }}
    # A new replica may need the ports of an old one.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "warmset.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warmset.podLabels" $component | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: controller
        checksum/config: {{ include "warmset.configData" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "warmset.scheduling" (list $ $scheduling) | nindent 6 }}
      priorityClassName: {{ quote .Values.controller.priorityClassName }}
      serviceAccountName: warmset-controller
      {{- if $hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: controller
          {{- include "warmset.image" . | nindent 10 }}
          {{- include "warmset.unprivileged" (list $ 65532) | nindent 10 }}
          args:
            - controller
            - --config=/etc/warmset/config.yaml
            - --namespace={{ .Release.Namespace }}
            - --pod-name=$(POD_NAME)
            - --pod-ip=$(POD_IP)
            - --server-name={{ include "warmset.controllerHost" . }}
            - --authority=warmset-authority
            - --lease=warmset-controller
            - --node-account=warmset-plugin
            - --webhook=warmset-webhook
            - --webhook=warmset-rollback
            - --webhook-listen=[::]:{{ $webhookPort }}
            {{- if $metricsPort }}
            - --metrics-address=$(POD_IP):{{ $metricsPort }}
            {{- end }}
            {{- if (.Values.kueue).enabled }}
            - --kueue
            {{- end }}
            - --node-grace={{ .Values.controller.nodeGrace }}
            - --certificate-lifetime={{ .Values.controller.certificateLifetime }}
            - --secret-interval={{ .Values.controller.secretInterval }}
            - --lease-duration={{ int .Values.controller.leaseSeconds }}s
            {{- range $key, $value := omit .Values.nodes.nodeSelector "kubernetes.io/os" }}
            - {{ printf "--node-label=%s=%s" $key $value | quote }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: nodes, containerPort: 9443}
            - {name: webhook, containerPort: {{ $webhookPort }}}
            {{- if $metricsPort }}
            - {name: driver-metrics, containerPort: {{ $metricsPort }}}
            {{- end }}
          # The controller opens this port only when it is ready to serve.
          startupProbe: {tcpSocket: {port: nodes}, periodSeconds: 1, failureThreshold: 300}
          livenessProbe: {tcpSocket: {port: webhook}, periodSeconds: 20, timeoutSeconds: 10}
          # Keep serving until the API server has stopped calling this replica's webhook. Otherwise
          # a pod could be admitted without its scheduling gate.
          lifecycle: {preStop: {sleep: {seconds: 2}}}
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/warmset, readOnly: true}
            - {name: run, mountPath: /run/warmset}
        {{- include "warmset.csiContainer" (list $ "provisioner") | nindent 8 }}
            - --extra-create-metadata
            # Without the next two flags, each request would list all nodes, which the controller
            # does not need.
            - --strict-topology
            - --immediate-topology=false
            - --enable-capacity
            - --capacity-poll-interval={{ .Values.provisioner.capacityInterval }}
            - --capacity-ownerref-level=2
            - --kube-api-capacity-qps=20
            - --kube-api-capacity-burst=40
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        {{- include "warmset.csiContainer" (list $ "resizer") | nindent 8 }}
            # A volume may grow while in use, so there is no need to watch every pod.
            - --handle-volume-inuse-error=false
      volumes:
        - {name: config, configMap: {name: warmset-config}}
        - {name: run, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata: {{- include "warmset.metadata" $component | nindent 2 }}
spec:
  selector: {{- include "warmset.selector" $component | nindent 4 }}
  ports:
    - {name: nodes, port: 9443, targetPort: nodes}
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "warmset.metadata" $component | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.controller.maxUnavailable }}
  # A replica that cannot start must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "warmset.selector" $component | nindent 6 }}
