# For `promtool test rules`. A case with no exp_alerts expects silence.
rule_files: [../../deploy/helm/tidemark/files/alerts.yaml]
tests:
  - name: a failover is quiet, and standbys alone are not
    interval: 1m
    input_series:
      - series: 'tidemark_leader{job="tidemark", instance="a"}'
        values: 1x5 0x30
      - series: 'tidemark_leader{job="tidemark", instance="b"}'
        values: 0x6 1x8 0x20
    alert_rule_test:
      - alertname: TidemarkNoLeader
        eval_time: 7m
      - alertname: TidemarkNoLeader
        eval_time: 15m
      - alertname: TidemarkNoLeader
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Tidemark is leading, so no job is being scaled."}

  - name: a rescale is stuck across its stages
    interval: 1m
    input_series:
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="orders", reason="WaitingForCheckpoint"}'
        values: 1x9 stale
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="orders", reason="Rescaling"}'
        values: _x10 1x20
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="quick", reason="Rescaling"}'
        values: 1x3 stale
    alert_rule_test:
      - alertname: TidemarkRescaleStuck
        eval_time: 19m
      - alertname: TidemarkRescaleStuck
        eval_time: 21m
        exp_alerts:
          - exp_labels: {namespace: shop, name: orders, severity: warning}
            exp_annotations: {summary: "A rescale of shop/orders has not finished in 20 minutes."}

  - name: a rollback is told for half an hour
    interval: 1m
    input_series:
      - series: 'tidemark_job_rescales_total{job="tidemark", namespace="shop", name="orders", cause="Rollback"}'
        values: 0x9 1x60
      - series: 'tidemark_job_rescales_total{job="tidemark", namespace="shop", name="orders", cause="ScaleDown"}'
        values: 0+1x70
    alert_rule_test:
      - alertname: TidemarkRolledBack
        eval_time: 9m
      - alertname: TidemarkRolledBack
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: shop, name: orders, severity: warning}
            exp_annotations: {summary: "A rescale of shop/orders was rolled back."}
      - alertname: TidemarkRolledBack
        eval_time: 45m

  - name: only a job that both lags and is at a limit is behind
    interval: 1m
    input_series:
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="orders", reason="AtLimit"}'
        values: 1x20
      - series: 'tidemark_job_lagging{job="tidemark", namespace="shop", name="orders"}'
        values: 1x20
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="coping", reason="AtLimit"}'
        values: 1x20
      - series: 'tidemark_job_lagging{job="tidemark", namespace="shop", name="coping"}'
        values: 0x20
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="growing", reason="Stabilizing"}'
        values: 1x20
      - series: 'tidemark_job_lagging{job="tidemark", namespace="shop", name="growing"}'
        values: 1x20
    alert_rule_test:
      - alertname: TidemarkBehindAtLimit
        eval_time: 14m
      - alertname: TidemarkBehindAtLimit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: shop, name: orders, severity: critical}
            exp_annotations: {summary: "shop/orders is falling behind, and a limit keeps it from growing."}

  - name: a job is blind though the cause changes
    interval: 1m
    input_series:
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="orders", reason="FlinkSlow"}'
        values: 1x9 stale
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="orders", reason="FlinkUnreachable"}'
        values: _x10 1x20
    alert_rule_test:
      - alertname: TidemarkJobBlind
        eval_time: 14m
      - alertname: TidemarkJobBlind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: shop, name: orders, severity: warning}
            exp_annotations: {summary: "Tidemark has not seen the load of shop/orders for 15 minutes."}

  - name: a fault holds a job, and a scale-down window does not
    interval: 1m
    input_series:
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="orders", reason="InvalidSettings"}'
        values: 1x70
      - series: 'tidemark_job_reason{job="tidemark", namespace="shop", name="waiting", reason="ScaleDownWindow"}'
        values: 1x70
    alert_rule_test:
      - alertname: TidemarkJobHeld
        eval_time: 59m
      - alertname: TidemarkJobHeld
        eval_time: 61m
        exp_alerts:
          - exp_labels: {namespace: shop, name: orders, severity: warning}
            exp_annotations: {summary: "Something has kept shop/orders from being scaled for an hour."}
