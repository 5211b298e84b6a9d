# For `promtool test rules`. Each alert has one case that fires and a similar one that must not.
rule_files: [alerts.yaml]
tests:
  - name: a node is down only when none of its sidecars answers
    interval: 1m
    input_series:
      - {series: 'up{job="warmset", node="a", pod="only"}', values: 1 0x20}
      - {series: 'up{job="warmset", node="b", pod="serving"}', values: 1x20}
      - {series: 'up{job="warmset", node="b", pod="standing-by"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: WarmsetSidecarDown}
      - {eval_time: 20m, alertname: WarmsetNotScraped}
      - eval_time: 7m
        alertname: WarmsetSidecarDown
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations: {summary: No sidecar answers on a. Reads there may be waiting.}

  - name: the plugin reports a sidecar that has no pod, and a dead plugin alerts by itself
    interval: 1m
    input_series:
      - {series: 'warmset_plugin_sidecar_up{node="a"}', values: 1 0x20}
      - {series: 'up{job="warmset-driver", node="a", pod="plugin"}', values: 1x20}
      - {series: 'up{job="warmset-driver", node="b", pod="plugin"}', values: 1 0x20}
      - {series: 'up{job="warmset-driver", node="b", pod="controller"}', values: 1x20}
    alert_rule_test:
      - eval_time: 7m
        alertname: WarmsetSidecarDown
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations: {summary: No sidecar answers on a. Reads there may be waiting.}
      - eval_time: 7m
        alertname: WarmsetDriverPodDown
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations:
              summary: >-
                The plugin or a replica of the controller on b does not answer. Mounts may be
                waiting.

  - name: other scrape jobs are ignored
    interval: 1m
    input_series:
      - {series: 'up{job="other", node="a"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: WarmsetSidecarDown}
      - eval_time: 20m
        alertname: WarmsetNotScraped
        exp_alerts:
          - exp_labels: {severity: warning, job: warmset}
            exp_annotations:
              summary: Prometheus finds no warmset sidecar, so no other alert can fire.

  - name: neither a single restart nor old restarts fire an alert
    interval: 1m
    input_series:
      - {series: 'warmset_server_restarts_total{node="a"}', values: 0+1x15}
      - {series: 'warmset_server_restarts_total{node="b"}', values: 50x7 51x7}
    alert_rule_test:
      - eval_time: 15m
        alertname: WarmsetServerRestarting
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: The server on a keeps exiting. See the sidecar's log.}

  - name: a closed volume alerts only if it is mounted; a faulty open one alerts for its origin
    interval: 1m
    input_series:
      - {series: 'warmset_volume_mounted{node="a", claim_namespace="n", claim="stuck"}', values: 1x9}
      - {series: 'warmset_volume_open{node="a", claim_namespace="n", claim="stuck"}', values: 0x9}
      - {series: 'warmset_volume_faulty{node="a", claim_namespace="n", claim="stuck"}', values: 1x9}
      - {series: 'warmset_volume_mounted{node="a", claim_namespace="n", claim="unused"}', values: 0x9}
      - {series: 'warmset_volume_open{node="a", claim_namespace="n", claim="unused"}', values: 0x9}
      - {series: 'warmset_volume_open{node="a", claim_namespace="n", claim="away"}', values: 1x9}
      - {series: 'warmset_volume_faulty{node="a", claim_namespace="n", claim="away"}', values: 1x9}
      - {series: 'warmset_volume_open{node="b", claim_namespace="n", claim="away"}', values: 1x9}
      - {series: 'warmset_volume_faulty{node="b", claim_namespace="n", claim="away"}', values: 1x9}
      - {series: 'warmset_volume_open{node="a", claim_namespace="n", claim="blip"}', values: 1x9}
      - {series: 'warmset_volume_faulty{node="a", claim_namespace="n", claim="blip"}', values: 0x3 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: WarmsetReadersStuck
        exp_alerts:
          - exp_labels: {severity: critical, node: a, claim_namespace: n, claim: stuck}
            exp_annotations:
              summary: n/stuck cannot be served on a, and reads are blocked. See the claim's Events.
      - eval_time: 5m
        alertname: WarmsetOriginFailing
        exp_alerts:
          - exp_labels: {severity: warning, claim_namespace: n, claim: away}
            exp_annotations:
              summary: The origin of n/away is failing. Reads of uncached data fail after 5 minutes.

  - name: a slow prewarm fires no alert
    interval: 1m
    input_series:
      - {series: 'warmset_prewarm_state{claim_namespace="n", claim="big", state="no_room"}', values: 1x20}
      - {series: 'warmset_prewarm_state{claim_namespace="n", claim="slow", state="warming"}', values: 1x20}
      - {series: 'warmset_prewarm_state{claim_namespace="n", claim="slow", state="failed"}', values: 0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: WarmsetPrewarmIncomplete
        exp_alerts:
          - exp_labels: {severity: warning, claim_namespace: n, claim: big, state: no_room}
            exp_annotations:
              summary: The prewarm of n/big cannot finish (no_room). See the claim's status for the cause.

  - name: neither an open file nor a brief failure counts as a stalled upload
    interval: 1m
    input_series:
      - {series: 'warmset_stalled_files{claim_namespace="n", claim="stalled"}', values: 1x20}
      - {series: 'warmset_unsent_files{claim_namespace="n", claim="log"}', values: 1x20}
      - {series: 'warmset_stalled_files{claim_namespace="n", claim="log"}', values: 0x20}
      - {series: 'warmset_stalled_files{claim_namespace="n", claim="blip"}', values: 0x15 1x4}
    alert_rule_test:
      - eval_time: 20m
        alertname: WarmsetUploadsStalled
        exp_alerts:
          - exp_labels: {severity: critical, claim_namespace: n, claim: stalled}
            exp_annotations:
              summary: Data written to n/stalled is not reaching the origin. Do not remove the nodes that hold it.

  - name: files that were set aside in the last hour fire an alert, even before the first scrape
    interval: 1m
    input_series:
      - {series: 'warmset_set_aside_files_total{claim_namespace="n", claim="recent"}', values: 0x80 1x9}
      - {series: 'warmset_set_aside_files_total{claim_namespace="n", claim="new"}', values: _x80 2x9}
      - {series: 'warmset_set_aside_files_total{claim_namespace="n", claim="old"}', values: 0 7x89}
      - {series: 'warmset_set_aside_files_total{claim_namespace="n", claim="none"}', values: _x80 0x9}
    alert_rule_test:
      - eval_time: 90m
        alertname: WarmsetFilesSetAside
        exp_alerts:
          - exp_labels: {severity: warning, claim_namespace: n, claim: recent}
            exp_annotations:
              summary: Files written to n/recent were set aside in .warmset-recovered/. See the claim's Events.
          - exp_labels: {severity: warning, claim_namespace: n, claim: new}
            exp_annotations:
              summary: Files written to n/new were set aside in .warmset-recovered/. See the claim's Events.

  - name: an offline, corrupt or thrashing disk fires alerts, and a recovered one does not
    interval: 1m
    input_series:
      - {series: 'warmset_disk_faulty{node="a", path="/mnt/0"}', values: 1x90}
      - {series: 'warmset_disk_faulty{node="b", path="/mnt/0"}', values: 1x9 0x80}
      - {series: 'warmset_disk_checksum_failures_total{node="a", path="/mnt/0"}', values: 0x80 1x9}
      - {series: 'warmset_disk_checksum_failures_total{node="b", path="/mnt/0"}', values: 0 7x89}
      - {series: 'warmset_disk_capacity_bytes{node="a", path="/mnt/0"}', values: 100x90}
      - {series: 'warmset_disk_capacity_bytes{node="b", path="/mnt/0"}', values: 100x90}
      - {series: 'warmset_disk_evicted_bytes_total{node="a", path="/mnt/0"}', values: 0+10x90}
      - {series: 'warmset_disk_evicted_bytes_total{node="b", path="/mnt/0"}', values: 0+1x90}
    alert_rule_test:
      - eval_time: 90m
        alertname: WarmsetDiskFaulty
        exp_alerts:
          - exp_labels: {severity: warning, node: a, path: /mnt/0}
            exp_annotations: {summary: The cache in "/mnt/0" on a is offline. Check the disk.}
      - eval_time: 90m
        alertname: WarmsetCacheDamaged
        exp_alerts:
          - exp_labels: {severity: warning, node: a, path: /mnt/0}
            exp_annotations:
              summary: '"/mnt/0" on a held damaged data, which was fetched again. Check the disk.'
      - eval_time: 90m
        alertname: WarmsetCacheThrashing
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations: {summary: a evicts over twice its cache capacity each hour. Add cache disk.}

  - name: a disk alerts only once the cache can yield no more, and only if it keeps space free
    interval: 1m
    input_series:
      - {series: 'warmset_disk_free_bytes{node="a", path="/c"}', values: 80x9}
      - {series: 'warmset_disk_keep_free_bytes{node="a", path="/c"}', values: 100x9}
      - {series: 'warmset_disk_free_inodes{node="a", path="/c"}', values: 90x9}
      - {series: 'warmset_disk_keep_free_inodes{node="a", path="/c"}', values: 100x9}
      - {series: 'warmset_disk_free_bytes{node="b", path="/c"}', values: 0x9}
      - {series: 'warmset_disk_keep_free_bytes{node="b", path="/c"}', values: 0x9}
      - {series: 'warmset_disk_free_inodes{node="b", path="/c"}', values: 60x9}
      - {series: 'warmset_disk_keep_free_inodes{node="b", path="/c"}', values: 100x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: WarmsetDiskNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, node: a, path: /c}
            exp_annotations:
              summary: >-
                Other files fill the disk of "/c" on a. The cache has given way, and kubelet may
                soon evict pods.
      - eval_time: 5m
        alertname: WarmsetInodesNearlyGone
        exp_alerts:
          - exp_labels: {severity: warning, node: b, path: /c}
            exp_annotations:
              summary: >-
                Other files use up the inodes of "/c" on b. The cache has given way, and kubelet
                may soon evict pods.

  - name: one leader is enough, and each plugin alerts for its own node
    interval: 1m
    input_series:
      - {series: 'warmset_controller_leader{pod="one"}', values: 1x9 0x9}
      - {series: 'warmset_controller_leader{pod="two"}', values: 0x19}
      - {series: 'warmset_plugin_controller_up{node="a"}', values: 0x19}
      - {series: 'warmset_plugin_controller_up{node="b"}', values: 1x19}
    alert_rule_test:
      - {eval_time: 9m, alertname: WarmsetNoLeader}
      - eval_time: 18m
        alertname: WarmsetNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of the controller leads, so first mounts and gated pods wait.
      - eval_time: 9m
        alertname: WarmsetPluginDisconnected
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: 'a cannot reach the controller, so first mounts wait there.'}
