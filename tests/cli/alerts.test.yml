# For `promtool test rules`: each alert fires for the server "bad", and none for "good" or "idle".
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'cguard_up{server="good"}', values: 1x30}
      - {series: 'cguard_up{server="bad"}', values: 0x30}
      - {series: 'cguard_reads_total{server="good",verdict="hit"}', values: 0+9500x30}
      - {series: 'cguard_reads_total{server="good",verdict="miss"}', values: 0+500x30}
      - {series: 'cguard_reads_total{server="bad",verdict="hit"}', values: 0+8000x30}
      - {series: 'cguard_reads_total{server="bad",verdict="miss"}', values: 0+2000x30}
      - {series: 'cguard_reads_total{server="idle",verdict="hit"}', values: 0x30}
      - {series: 'cguard_reads_total{server="idle",verdict="miss"}', values: 0+1x30}
      - {series: 'cguard_memory_used_bytes{server="good"}', values: 100x30}
      - {series: 'cguard_memory_limit_bytes{server="good"}', values: 100x30}
      - {series: 'cguard_health_status{server="good",check="memory"}', values: 0x30}
      - {series: 'cguard_health_status{server="bad",check="memory"}', values: 2x30}
      - {series: 'cguard_slow_commands{server="good"}', values: 0x18 1 1 0x10}
      - {series: 'cguard_slow_commands{server="bad"}', values: 2x30}
      - {series: 'cguard_health_status{server="good",check="origin_loads"}', values: 0x30}
      - {series: 'cguard_health_status{server="bad",check="origin_loads"}', values: 1x30}
      - {series: 'cguard_health_status{server="good",check="filters"}', values: 0x17 1 1 0x11}
      - {series: 'cguard_health_status{server="bad",check="filters"}', values: 1x30}
      - {series: 'cguard_health_status{server="good",check="protection"}', values: 0x16 1x3 0x9}
      - {series: 'cguard_health_status{server="bad",check="protection"}', values: 1x30}
      - {series: 'cguard_filter_gating{filter="users"}', values: 1x30}
      - {series: 'cguard_filter_gating{filter="orders"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, server, filter) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CguardDown",server="bad"}', value: 1}
          - {labels: '{alertname="CguardHitRatioLow",server="bad"}', value: 1}
          - {labels: '{alertname="CguardMemoryHigh",server="bad"}', value: 1}
          - {labels: '{alertname="CguardMemoryFull",server="bad"}', value: 1}
          - {labels: '{alertname="CguardSlowCommands",server="bad"}', value: 1}
          - {labels: '{alertname="CguardOriginLoadsHigh",server="bad"}', value: 1}
          - {labels: '{alertname="CguardFilterNotGating",server="bad"}', value: 1}
          - {labels: '{alertname="CguardFilterNotGating",filter="orders"}', value: 1}
          - {labels: '{alertname="CguardRuleNotInForce",server="bad"}', value: 1}
