# Prometheus alert rules for the metrics of `cguard exporter`.
groups:
  - name: cguard
    rules:
      - alert: CguardDown
        expr: cguard_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.server }} does not answer, or lacks the module"
          description: Callers are loading straight from the database.

      - alert: CguardHitRatioLow
        # A few reads a second say nothing about a ratio.
        expr: |
          sum without (verdict) (rate(cguard_reads_total{verdict=~"hit|stale|negative|filtered"}[5m]))
            / (sum without (verdict) (rate(cguard_reads_total[5m])) > 2) <= 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} answers {{ $value | humanizePercentage }} of reads from the cache"
          description: Lengthen TTLs or add a stale window; if ids are made up, add a filter.

      - alert: CguardMemoryHigh
        # The server judges this, because a cache that evicts is meant to be full.
        expr: cguard_health_status{check="memory"} >= 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} is short of memory"
          description: Evictions cost it hits, or 70% of maxmemory cannot be evicted. CGUARD.HEALTH says which.

      - alert: CguardMemoryFull
        expr: cguard_health_status{check="memory"} >= 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.server }} refuses writes for lack of memory, or soon will"
          description: Raise maxmemory or add a shard.

      - alert: CguardSlowCommands
        expr: cguard_slow_commands > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} keeps running commands of over 10 ms"
          description: See SLOWLOG GET. Every client waits while one runs.

      - alert: CguardOriginLoadsHigh
        # The server judges this: over cguard.health-max-loads, or reads are being shed.
        expr: cguard_health_status{check="origin_loads"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} sends the origin too many loads, or sheds reads"
          description: Warm the cache or spread TTLs; set the budget to what the origin can bear.

      - alert: CguardFilterNotGating
        expr: cguard_health_status{check="filters"} > 0 or cguard_filter_gating == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A filter has stopped gating
          description: Made-up ids reach the database. CGUARD.HEALTH names the filter; rebuild it.

      - alert: CguardRuleNotInForce
        # A rule's first pauses from waiting are shorter than this.
        expr: cguard_health_status{check="protection"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} does not fully protect its prefixes"
          description: A user lacks a grant, or a rule has stopped waiting. CGUARD.HEALTH says which.
