# A job on any Flink cluster that has the adaptive scheduler, with limits for individual vertices.
apiVersion: tidemark.dev/v1alpha1
kind: StreamJob
metadata:
  name: payments
  annotations:
    tidemark.dev/scale-down-interval: 24h
    tidemark.dev/vertex-max-parallelism: "64"
spec:
  flink:
    service: {name: flink-jobmanager, port: 8081}
    jobName: payments # needed only when the cluster runs several jobs
  vertices:
    - {match: "*Sink*", max: 16}
    - {match: "Source: rates*", exclude: true}
  # Leave spec.parallelism out: Tidemark writes it.
