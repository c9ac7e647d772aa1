groups:
  - name: heptad-runtime
    rules:
      - alert: HeptadDown
        expr: up{job="heptad"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The gateway or Redis does not answer."}
      - alert: HeptadArchiveDown
        expr: heptad_archive_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "PostgreSQL cannot be reached. Ended runs pile up in Redis."}
      - alert: HeptadArchiveBehind
        expr: heptad_unarchived_runs > 10000
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} ended runs wait for the archiver."}
      - alert: HeptadQueueGrowing
        expr: heptad_queued_runs > 1000 and deriv(heptad_queued_runs[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Runs of {{ $labels.tenant }} arrive faster than they begin."}
      - alert: HeptadBreakerOpen
        expr: heptad_breaker_open == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The breaker of {{ $labels.tool }} is open."}

  - name: heptad-agents
    rules:
      - record: heptad:run_duration_seconds:p99
        expr: histogram_quantile(0.99, sum by (tenant, agent, le) (rate(heptad_run_duration_seconds_bucket[5m])))
      - alert: HeptadAgentRed
        expr: heptad_signal_colour == 3
        labels: {severity: critical}
        annotations: {summary: "A golden signal of {{ $labels.agent }} is critical. See `heptad signals`."}
      - alert: HeptadGoalRateLow
        expr: heptad_goal_rate < 0.95
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.agent }} meets {{ $value | humanizePercentage }} of its goals."}
      - alert: HeptadStateInconsistent
        expr: heptad_state_consistency < 0.98
        labels: {severity: critical}
        annotations: {summary: "Journals of {{ $labels.agent }} do not fold to the state that their runs had."}
      - alert: HeptadChecksMissing
        expr: heptad_validation_coverage < 0.999
        labels: {severity: warning}
        annotations: {summary: "Validators of {{ $labels.agent }} give no verdict."}
      - alert: HeptadRunsStuck
        expr: increase(heptad_stuck_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.agent }} keeps calling one tool with nothing changing."}
      - alert: HeptadRetrievalSlow
        expr: rate(heptad_call_seconds_total{target="memory"}[5m]) / rate(heptad_calls_total{target="memory"}[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Retrieval for {{ $labels.agent }} takes {{ $value | humanizeDuration }}."}
