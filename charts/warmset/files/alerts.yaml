# Prometheus alert rules. They expect the target labels `job="warmset"` and `node`.
groups:
  - name: warmset
    rules:
      # Grouped by node, because the standby sidecar of an upgrade serves no metrics. A sidecar that
      # has no pod has no target either, so only the plugin can tell.
      - alert: WarmsetSidecarDown
        expr: >-
          max by (node) (up{job="warmset"}) == 0 or max by (node) (warmset_plugin_sidecar_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No sidecar answers on {{ $labels.node }}. Reads there may be waiting.
      - alert: WarmsetNotScraped
        expr: absent(up{job="warmset"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus finds no warmset sidecar, so no other alert can fire.
      - alert: WarmsetServerRestarting
        expr: sum by (node) (increase(warmset_server_restarts_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The server on {{ $labels.node }} keeps exiting. See the sidecar's log.
      - alert: WarmsetReadersStuck
        expr: >-
          max by (node, claim_namespace, claim)
          (warmset_volume_mounted == 1 and warmset_volume_open == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.claim_namespace }}/{{ $labels.claim }} cannot be served on
            {{ $labels.node }}, and reads are blocked. See the claim's Events.
      # The other claim alerts fire once for each claim, however many nodes are affected.
      - alert: WarmsetOriginFailing
        expr: >-
          count by (claim_namespace, claim)
          (warmset_volume_faulty == 1 and warmset_volume_open == 1)
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            The origin of {{ $labels.claim_namespace }}/{{ $labels.claim }} is failing.
            Reads of uncached data fail after 5 minutes.
      - alert: WarmsetPrewarmIncomplete
        expr: >-
          count by (claim_namespace, claim, state)
          (warmset_prewarm_state{state=~"failed|no_room"} == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The prewarm of {{ $labels.claim_namespace }}/{{ $labels.claim }} cannot finish
            ({{ $labels.state }}). See the claim's status for the cause.
      - alert: WarmsetUploadsStalled
        expr: count by (claim_namespace, claim) (warmset_stalled_files > 0)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: >-
            Data written to {{ $labels.claim_namespace }}/{{ $labels.claim }} is not reaching
            the origin. Do not remove the nodes that hold it.
      # The second term is for a new series that starts above 0, as it does when a server sets files
      # aside while it starts. increase() does not count that.
      - alert: WarmsetFilesSetAside
        expr: >-
          count by (claim_namespace, claim) (increase(warmset_set_aside_files_total[1h]) > 0
          or (max_over_time(warmset_set_aside_files_total[1h]) > 0
          unless warmset_set_aside_files_total offset 1h))
        labels: {severity: warning}
        annotations:
          summary: >-
            Files written to {{ $labels.claim_namespace }}/{{ $labels.claim }} were set aside
            in .warmset-recovered/. See the claim's Events.
      - alert: WarmsetDiskFaulty
        expr: max by (node, path) (warmset_disk_faulty) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The cache in "{{ $labels.path }}" on {{ $labels.node }} is offline. Check the disk.
      # At 7/8 of keepFree the cache has evicted all of its data.
      - alert: WarmsetDiskNearlyFull
        expr: max by (node, path) (warmset_disk_free_bytes / warmset_disk_keep_free_bytes) < 0.85
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            Other files fill the disk of "{{ $labels.path }}" on {{ $labels.node }}. The cache has
            given way, and kubelet may soon evict pods.
      - alert: WarmsetInodesNearlyGone
        expr: max by (node, path) (warmset_disk_free_inodes / warmset_disk_keep_free_inodes) < 0.85
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            Other files use up the inodes of "{{ $labels.path }}" on {{ $labels.node }}. The cache
            has given way, and kubelet may soon evict pods.
      - alert: WarmsetDriverPodDown
        expr: min by (node) (up{job="warmset-driver"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The plugin or a replica of the controller on {{ $labels.node }} does not answer. Mounts
            may be waiting.
      - alert: WarmsetNoLeader
        expr: max(warmset_controller_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the controller leads, so first mounts and gated pods wait.
      - alert: WarmsetPluginDisconnected
        expr: max by (node) (warmset_plugin_controller_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} cannot reach the controller, so first mounts wait there.'
      - alert: WarmsetCacheDamaged
        expr: sum by (node, path) (increase(warmset_disk_checksum_failures_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            "{{ $labels.path }}" on {{ $labels.node }} held damaged data, which was fetched again.
            Check the disk.
      - alert: WarmsetCacheThrashing
        expr: >-
          sum by (node) (increase(warmset_disk_evicted_bytes_total[1h]))
          > 2 * sum by (node) (warmset_disk_capacity_bytes)
        for: 30m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.node }} evicts over twice its cache capacity each hour. Add cache disk.
