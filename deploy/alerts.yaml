# Prometheus alert rules for Belay's workers. docs/production.md describes the metrics.
#
# A counter has no series until it first counts, and `increase` cannot see that first step.
# So each rule on a counter also looks for a series that is new.
groups:
  - name: belay
    rules:
      - alert: BelayHasNoWorker
        # With several task queues, repeat this rule for each, with its task_queue label.
        expr: absent(belay_active_runs)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker reports metrics, so runs may be standing still.

      - alert: BelayRunsWaitForAWorker
        expr: max by (task_queue) (belay_queue_age_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Runs on {{ $labels.task_queue }} wait over a minute. Add workers, or check Temporal.

      - alert: BelayEventLoopIsBlocked
        expr: belay_event_loop_lag_seconds > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.loop }} loop of {{ $labels.instance }} lags. Its log names any tool that blocks it.

      - alert: BelayKeepsManyRunsAlive
        # This is nine tenths of the default max_kept_alive.
        expr: belay_kept_alive_runs >= 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near max_kept_alive, past which paused runs lose their live objects."

      - alert: BelayLostAWorker
        expr: >
          count by (task_queue) (
            increase(belay_recoveries[10m]) > 0 or (belay_recoveries unless belay_recoveries offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: A worker on {{ $labels.task_queue }} died or froze with runs on it.

      - alert: BelayCallsHaveUnknownOutcomes
        expr: >
          count by (task_queue) (
            increase(belay_unknown_calls[10m]) > 0 or (belay_unknown_calls unless belay_unknown_calls offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: Tool calls on {{ $labels.task_queue }} were cut short. Check the unknown_calls of recent runs.

      - alert: BelayRunsFail
        expr: >
          sum by (task_queue) (rate(belay_runs{status="failed"}[15m]))
          / sum by (task_queue) (rate(belay_runs[15m])) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over a tenth of the runs on {{ $labels.task_queue }} fail.
