{{- $component := list $ "sidecar" }}
{{- $directories := include "warmset.tierDirectories" . | fromJson | keys | sortAlpha }}
{{- $shares := include "warmset.shares" . | fromJson }}
{{- $shareDirectories := keys $shares.directories | sortAlpha }}
{{- range $directories }}
  {{- $shareDirectories = without $shareDirectories . }}
{{- end }}
{{- $former := include "warmset.formerTierDirectories" (list $ $directories) | fromJsonArray }}
{{- range $shareDirectories }}
  {{- $former = without $former . }}
{{- end }}
{{- if and .Values.peers.enabled .Values.metrics.enabled (eq (int .Values.peers.port) (int .Values.metrics.port)) }}
  {{- fail "metrics.port must differ from peers.port" }}
{{- end }}
{{- $security := (include "warmset.unprivileged" (list $ 0) | fromYaml).securityContext }}
{{- if include "warmset.seLinux" . }}
  {{- $_ := set $security "seLinuxOptions" (dict "type" ((.Values.seLinux).sidecarType | default "spc_t")) }}
{{- end }}
{{- with $shares.capabilities }}
  {{- $_ := set $security.capabilities "add" . }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "warmset.metadata" $component | nindent 2 }}
spec:
  updateStrategy:
    # The old pod keeps serving until the new pod is ready to take over.
    rollingUpdate: {maxSurge: {{ .Values.nodes.upgradeAtOnce }}, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "warmset.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warmset.podLabels" $component | nindent 8 }}
      annotations:
        checksum/config: {{ include "warmset.configData" . | sha256sum | quote }}
        checksum/krb5: {{ sha256sum .Values.sidecar.krb5Conf | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "warmset.scheduling" (list $ .Values.nodes) | nindent 6 }}
      priorityClassName: {{ quote .Values.sidecar.priorityClassName }}
      serviceAccountName: warmset-sidecar
      automountServiceAccountToken: false
      # Lets the sidecar detect that a blocked reader has been killed.
      hostPID: true
      # If the plugin has already exited, the sidecar keeps running past sidecar.graceSeconds.
      terminationGracePeriodSeconds: {{ int .Values.nodes.graceSeconds }}
      containers:
        - name: sidecar
          {{- include "warmset.image" . | nindent 10 }}
          securityContext: {{ toJson $security }}
          args:
            - sidecar
            - --config=/etc/warmset/config.yaml
            - --run-dir=/run/warmset
            - --state-dir={{ clean .Values.nodes.stateDir }}
            - --replay={{ .Values.sidecar.replay }}
            - --grace={{ include "warmset.sidecarGrace" . }}s
            - --state-keep-free={{ .Values.nodes.stateKeepFree | default 0 }}
            - --memory-request=$(MEMORY_REQUEST)
            {{- if .Values.peers.enabled }}
            - --pod-ip=$(POD_IP)
            - --peer-port={{ int .Values.peers.port }}
            {{- end }}
            {{- if .Values.metrics.enabled }}
            - --metrics-address=$(POD_IP):{{ int .Values.metrics.port }}
            {{- end }}
          ports:
            {{- range $name := list "peers" "metrics" }}
            {{- $values := get $.Values $name }}
            {{- if $values.enabled }}
            - {name: {{ $name }}, containerPort: {{ int $values.port }}}
            {{- end }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: MEMORY_REQUEST, valueFrom: {resourceFieldRef: {resource: requests.memory}}}
            - {name: KRB5_CONFIG, value: /etc/warmset/krb5.conf}
          # The sidecar is ready once it holds the FUSE descriptors, and then stays ready. There is
          # no liveness probe: the supervisor restarts the server, and killing the container could
          # lose the node's mounts.
          startupProbe:
            exec: {command: [warmset, sidecar-ready]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 300
          resources: {{ toJson .Values.sidecar.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/warmset, readOnly: true}
            - {name: run, mountPath: /run/warmset}
            - {name: tmp, mountPath: /tmp}
            {{- range $index, $directory := $directories }}
            - {name: host-{{ $index }}, mountPath: {{ quote $directory }}, mountPropagation: HostToContainer}
            {{- end }}
            {{- range $index, $directory := $former }}
            - {name: former-{{ $index }}, mountPath: {{ quote $directory }}, mountPropagation: HostToContainer}
            {{- end }}
            {{- range $index, $directory := $shareDirectories }}
            - {name: share-{{ $index }}, mountPath: {{ quote $directory }}, readOnly: {{ not (has $directory $shares.writable) }}, mountPropagation: HostToContainer}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: warmset-config}}
        - {name: run, hostPath: {path: {{ quote .Values.nodes.runDir }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
        {{- range $index, $directory := $directories }}
        - {name: host-{{ $index }}, hostPath: {path: {{ quote $directory }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range $index, $directory := $former }}
        - {name: former-{{ $index }}, hostPath: {path: {{ quote $directory }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range $index, $directory := $shareDirectories }}
        - {name: share-{{ $index }}, hostPath: {path: {{ quote $directory }}, type: {{ get $shares.directories $directory }} }}
        {{- end }}
