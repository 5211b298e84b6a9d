image:
  # -- warmset's image, built from the Dockerfile and pushed to a registry of yours.
  repository: localhost/warmset
  # -- Defaults to the chart's appVersion.
  tag: ""
  # -- For all images.
  pullPolicy: IfNotPresent

# -- Secrets for pulling the images, as in a pod's spec.
imagePullSecrets: []

# -- Added to the pods of the controller, the plugin and the sidecar.
podLabels: {}
# -- Likewise. Use it to keep a service mesh out: these pods do their own TLS.
podAnnotations: {}

# -- Where data is cached and where it may come from; see docs/configuration.md. A change rolls the
# controller and the sidecars, under running jobs.
config:
  tiers:
    # Kubelet deletes images when less than 15% of its disk is free, and evicts pods soon after.
    - name: disk
      paths: [/var/lib/warmset/cache]
      keepFree: 20%
  origins:
    - prefix: s3://

storageClass:
  # -- What a claim gives as its storageClassName.
  name: warmset
  # -- WaitForFirstConsumer, or Immediate.
  volumeBindingMode: WaitForFirstConsumer

controller:
  # -- A node's first mount of a claim needs one replica to be up.
  replicas: 2
  # -- Of the certificates of the nodes and the controller. Each is renewed well before its end.
  certificateLifetime: 24h
  # -- How often the Secrets of mounted claims are read again.
  secretInterval: 30s
  # -- How long a node may be silent before its prewarmed copies are made elsewhere.
  nodeGrace: 2m
  # -- How long a leader that has gone silent keeps its lease. At least 3.
  leaseSeconds: 15
  # -- The chart's own class: high, and it never preempts.
  priorityClassName: warmset-high
  # -- Where it and the chart's hooks run. It needs no cache, so a system pool will do.
  nodeSelector: {}
  # -- For the same pods.
  tolerations: []
  # -- How many replicas a drain may take at once: a number or a percentage.
  maxUnavailable: 1
  # -- Its memory grows with the nodes and claims; see docs/sizing.md.
  resources:
    requests: {cpu: 20m, memory: 64Mi}

provisioner:
  # -- The stock csi-provisioner, which runs beside each replica of the controller.
  image:
    repository: registry.k8s.io/sig-storage/csi-provisioner
    tag: v6.3.0
  # -- How often the room in each node's cache is published to the scheduler, if it has changed.
  capacityInterval: 30s
  # -- Of its container.
  resources:
    requests: {cpu: 10m, memory: 32Mi}

resizer:
  # -- The stock csi-resizer, likewise.
  image:
    repository: registry.k8s.io/sig-storage/csi-resizer
    tag: v2.2.0
  # -- Of its container.
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# For both pods that run on each node.
nodes:
  # -- Kubelet's root directory.
  kubeletDir: /var/lib/kubelet
  # -- For the saved listings. A tier's path below it is made if it is missing.
  stateDir: /var/lib/warmset
  # -- For sockets.
  runDir: /run/warmset
  # -- A pod that uses a claim must run on one of these nodes. Labels other than kubernetes.io/os
  # become the node affinity of new volumes, so that the scheduler sees to that.
  nodeSelector:
    kubernetes.io/os: linux
  # -- By default every taint, so that tainted GPU nodes get the driver too.
  tolerations:
    - operator: Exists
  # -- How many nodes are upgraded at once: a number or a percentage.
  upgradeAtOnce: 10%
  # -- After SIGTERM, the longest that the last pod to hold a node's mounts waits for a successor.
  # It must cover a pull of the image.
  graceSeconds: 300

peers:
  # -- Whether nodes take data and listings from each other. Without it each goes to the origin,
  # and a prewarmed copy must fit on one node.
  enabled: true
  # -- On each sidecar's pod. Sidecars must be able to reach each other there.
  port: 9444

plugin:
  # -- Readers of a mount that no sidecar has served for this long get errors instead of waiting on.
  abortAfter: 10m
  # -- Without the plugin, no pod with a claim can start or finish on its node.
  priorityClassName: system-node-critical
  # -- No data passes through it.
  resources:
    requests: {cpu: 10m, memory: 32Mi}

sidecar:
  # -- For its service account, which origins with `credentials: ambient` or a `roleArn` use.
  serviceAccountAnnotations: {}
  # -- Its krb5.conf. For HDFS with Kerberos, add the realms and their KDCs.
  krb5Conf: |
    [libdefaults]
    dns_lookup_kdc = false
  # -- After SIGTERM, the longest that it goes on serving while no successor is ready, if the
  # plugin holds the mounts too. Less than nodes.graceSeconds.
  graceSeconds: 25
  # -- How requests in flight survive a restart: `auto` uses the kernel's resend where there is
  # one, and `own` never does.
  replay: auto
  # -- The chart's own class, which never preempts. system-node-critical would spare the sidecar from
  # kubelet's evictions, but lets an upgrade evict a job from a full node.
  priorityClassName: warmset-high
  # -- The CPU request is also its weight against jobs while they use every core. With 100m, against
  # a job of one CPU, reads from SSD were a fifth slower. Set no CPU limit.
  resources:
    requests: {cpu: 500m, memory: 512Mi}

# See docs/monitoring.md.
metrics:
  # -- Whether each sidecar serves /metrics. It is plain HTTP, and shows the names of claims.
  enabled: true
  # -- On each sidecar's pod.
  port: 9445
  podMonitor:
    # -- Needs the Prometheus Operator.
    enabled: false
    # -- The alerts and the dashboard need a scrape at least once a minute.
    interval: 30s
    # -- Those that your Prometheus selects by, such as `release: kube-prometheus-stack`.
    labels: {}
  rules:
    # -- The alerts of files/alerts.yaml, as a PrometheusRule. Needs the Prometheus Operator.
    enabled: false
    # -- As for the PodMonitor.
    labels: {}
  dashboard:
    # -- files/dashboard.json, in a ConfigMap.
    enabled: false
    # -- Those that Grafana's dashboard loader looks for.
    labels: {grafana_dashboard: "1"}

networkPolicy:
  # -- Lets into warmset's pods only the traffic that they need. What goes out is left alone.
  enabled: false
  # -- Who may read the metrics, as in a NetworkPolicy's `from`. By default, any pod.
  metricsFrom:
    - namespaceSelector: {}

# For `helm test`.
test:
  # -- If set, the test also claims this source from the release's namespace, and reads from it.
  source: ""
  # -- A Secret for that source, in the release's namespace.
  secret: ""
