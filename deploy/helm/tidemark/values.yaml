image:
  # Where you pushed the image built from deploy/Dockerfile.
  repository: localhost/tidemark
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica is the leader, and the others are standbys.
replicas: 2
# With more than one replica, a drain evicts them one at a time.
podDisruptionBudget: true

# The namespaces to watch, with a Role in each and no cluster-wide permissions. Empty means all.
watchNamespaces: []

# A label selector, such as "shard=a", that makes this release one shard of the fleet. Install one
# release for each shard. See docs/availability.md.
shardSelector: ""

# Settings for every job, which a job's own configuration and annotations override. For example:
#   scale-down.interval: 24h
defaults: {}

# Hosts that a job may name in a Flink URL, as globs such as "*.flink.example.com". With none, jobs
# can name only Services and Flink resources in their own namespace.
allowHosts: []

shuffle:
  # Installs the Shuffle CRD, and lets Tidemark patch Jobs and list pods. See docs/shuffle.md.
  enabled: false

log:
  # json or text
  format: json
  # A RUST_LOG filter, such as "info,tidemark=debug".
  level: info

metrics:
  # Up to seven more series for each vertex of each job.
  perVertex: false

# These two need the Prometheus Operator, and the labels by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # The URL at which you serve docs/monitoring.md. Each alert then links to its runbook entry.
  runbookUrl: ""

# A ConfigMap for Grafana's sidecar to load.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

crds:
  # auto:   install and upgrade the CRD, unless something else installed it first.
  # always: install and upgrade it in any case; Helm needs --take-ownership once.
  # never:  you apply crds/ yourself.
  # Uninstalling always keeps the CRD, and so every StreamJob.
  install: auto

rbac:
  create: true
  # Let the built-in view, edit and admin roles cover StreamJobs, and Shuffles if enabled.
  aggregate: true
  # The only Secrets that Tidemark may read, in any namespace that it watches: those with
  # credentials for Flink's REST API. With none, it reads no Secret.
  secretNames: [tidemark-rest]

serviceAccount:
  create: true
  # Empty means the name of the Deployment.
  name: ""
  annotations: {}

# The limit is enough for 10,000 jobs. Raise the requests to match a large fleet: see docs/cost.md.
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty means that replicas go to different nodes where possible.
topologySpreadConstraints: []
