# Prometheus rules. docs/monitoring.md has a runbook entry for each alert, under its name.
# They expect the scrape job "tidemark"; the chart puts its release's there.
groups:
  - name: tidemark
    rules:
      - alert: TidemarkNoLeader
        expr: absent(tidemark_leader{job="tidemark"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Tidemark is leading, so no job is being scaled.
      - alert: TidemarkRescaleStuck
        expr: >-
          max by (namespace, name) (tidemark_job_reason{job="tidemark",
          reason=~"Rescaling|WaitingForCheckpoint|RescaleFailed"})
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "A rescale of {{ $labels.namespace }}/{{ $labels.name }} has not finished in 20 minutes."
      - alert: TidemarkRolledBack
        expr: >-
          sum by (namespace, name)
          (increase(tidemark_job_rescales_total{job="tidemark", cause="Rollback"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A rescale of {{ $labels.namespace }}/{{ $labels.name }} was rolled back."
      - alert: TidemarkBehindAtLimit
        expr: >-
          max by (namespace, name) (tidemark_job_lagging{job="tidemark"}) == 1
          and on (namespace, name) tidemark_job_reason{job="tidemark", reason="AtLimit"}
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} is falling behind, and a limit keeps it from growing."
      - alert: TidemarkJobBlind
        expr: >-
          max by (namespace, name) (tidemark_job_reason{job="tidemark",
          reason=~"FlinkUnreachable|FlinkSlow|FlinkError|MetricsMissing|KubernetesError|TargetNotFound|JobNotFound"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tidemark has not seen the load of {{ $labels.namespace }}/{{ $labels.name }} for 15 minutes."
      - alert: TidemarkJobHeld
        expr: >-
          max by (namespace, name) (
          tidemark_job_reason{job="tidemark", reason=~"Deploying|JobRestarting|Degraded|CheckpointMissing|MemoryPressure|HistoryNotStored|InternalError"}
          or tidemark_job_reason{job="tidemark", reason=~"Frozen|RestartBudget|FleetBudget|RolledBack"}
          or tidemark_job_reason{job="tidemark", reason=~"InvalidSettings|InvalidTarget|InvalidParallelism|AddressNotAllowed|JobTooLarge"}
          or tidemark_job_reason{job="tidemark", reason=~"SchedulerNotAdaptive|StatelessUpgrade|OverridesInManifest|CheckpointingDisabled"}
          or tidemark_job_reason{job="tidemark", reason=~"BuiltInAutoscaler|DuplicateTarget|HistoryUnreadable|StatusUnreadable"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Something has kept {{ $labels.namespace }}/{{ $labels.name }} from being scaled for an hour."
