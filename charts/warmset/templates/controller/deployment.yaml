{{- $component := list $ "controller" }}
{{- $lease := int .Values.controller.leaseSeconds -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "warmset.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "warmset.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warmset.labels" $component | nindent 8 }}
      annotations:
        checksum/config: {{ include "warmset.configData" . | sha256sum | quote }}
    spec:
      {{- include "warmset.scheduling" (list $ .Values.controller) | nindent 6 }}
      priorityClassName: {{ quote .Values.controller.priorityClassName }}
      serviceAccountName: warmset-controller
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "warmset.selector" $component | nindent 20 }}
      containers:
        - name: controller
          {{- include "warmset.image" . | nindent 10 }}
          {{- include "warmset.unprivileged" 65532 | nindent 10 }}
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
            - --node-grace={{ .Values.controller.nodeGrace }}
            - --certificate-lifetime={{ .Values.controller.certificateLifetime }}
            - --secret-interval={{ .Values.controller.secretInterval }}
            - --lease-duration={{ $lease }}s
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: nodes, containerPort: 9443}
            - {name: webhook, containerPort: 9444}
          # It listens only once it can answer.
          startupProbe: {tcpSocket: {port: nodes}, periodSeconds: 1, failureThreshold: 300}
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/warmset, readOnly: true}
            - {name: run, mountPath: /run/warmset}
        - name: provisioner
          image: {{ printf "%s:%s" .Values.provisioner.image.repository (toString .Values.provisioner.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- include "warmset.unprivileged" 65532 | nindent 10 }}
          args:
            - --csi-address=/run/warmset/csi.sock
            - --extra-create-metadata
            - --retry-interval-max=1m
            - --leader-election
            - --leader-election-namespace={{ .Release.Namespace }}
            - --leader-election-lease-duration={{ $lease }}s
            - --leader-election-renew-deadline={{ mul $lease 667 }}ms
            - --leader-election-retry-period={{ mul $lease 133 }}ms
          resources: {{ toJson .Values.provisioner.resources }}
          volumeMounts:
            - {name: run, mountPath: /run/warmset}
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
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "warmset.selector" $component | nindent 6 }}
