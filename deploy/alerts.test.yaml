# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: A healthy worker with old counts raises nothing
    interval: 1m
    input_series:
      - {series: 'belay_active_runs{task_queue="q"}', values: 40x40}
      - {series: 'belay_queue_age_seconds{task_queue="q"}', values: 0x35 90 0x4}
      - {series: 'belay_event_loop_lag_seconds{loop="agents"}', values: 0x35 3 0x4}
      - {series: 'belay_kept_alive_runs{task_queue="q"}', values: 200x40}
      - {series: 'belay_recoveries{task_queue="q"}', values: 2x40}
      - {series: 'belay_unknown_calls{task_queue="q"}', values: 1x40}
      - {series: 'belay_runs{task_queue="q",status="completed"}', values: 0+50x40}
      - {series: 'belay_runs{task_queue="q",status="failed"}', values: 0+1x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 36m, exp_samples: []}

  - name: Each fault raises its alert, and so does a counter's first count
    interval: 1m
    input_series:
      - {series: 'belay_queue_age_seconds{task_queue="q"}', values: 90x40}
      - {series: 'belay_event_loop_lag_seconds{loop="agents"}', values: 3x40}
      - {series: 'belay_kept_alive_runs{task_queue="q"}', values: 1000x40}
      - {series: 'belay_recoveries{task_queue="q"}', values: _x33 1x7}
      - {series: 'belay_unknown_calls{task_queue="q"}', values: 1x33 2x7}
      - {series: 'belay_runs{task_queue="q",status="completed"}', values: 0+5x40}
      - {series: 'belay_runs{task_queue="q",status="failed"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 36m
        exp_samples:
          - {labels: '{alertname="BelayHasNoWorker"}', value: 1}
          - {labels: '{alertname="BelayRunsWaitForAWorker"}', value: 1}
          - {labels: '{alertname="BelayEventLoopIsBlocked"}', value: 1}
          - {labels: '{alertname="BelayKeepsManyRunsAlive"}', value: 1}
          - {labels: '{alertname="BelayLostAWorker"}', value: 1}
          - {labels: '{alertname="BelayCallsHaveUnknownOutcomes"}', value: 1}
          - {labels: '{alertname="BelayRunsFail"}', value: 1}
