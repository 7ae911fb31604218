#!/usr/bin/env bash
# Usage: streaming.sh IMAGE_ARCHIVE...   (run.sh starts it, as the first process of the node)
#
# Installs the chart and has Tidemark, in its pods and with the chart's RBAC, rescale a real Flink
# job behind a Service, across the loss of its leader and a rolling update. Then uninstalls it, and
# has a Tidemark outside the cluster do the same.
set -euo pipefail
source "$(dirname "$0")/scenario.sh"

# has_leader_other_than POD
has_leader_other_than() {
  local pod
  pod=$(get_leader)
  [[ -n $pod && $pod != "$1" ]]
}

# Prints the leader's response, through the API server's proxy.
get_from_leader() {
  kubectl get --raw "/api/v1/namespaces/tidemark/pods/$(get_leader):8080/proxy$1"
}

# use_service NAME PORT
use_service() {
  kubectl patch streamjob/orders --type merge --patch "spec: {flink: {service: {name: $1, port: $2}}}" >/dev/null
}

has_events() {
  [[ -n $(kubectl get events --field-selector involvedObject.kind=StreamJob --output name) ]]
}

start_test_node "$@"
kubectl apply --filename "$TESTENV/flinkdeployment-crd.yaml" >/dev/null
install_chart --set defaults.scale-down-interval=10s

first=$(get_leader)
kubectl --namespace tidemark rollout restart deployment/tidemark >/dev/null
kubectl --namespace tidemark rollout status deployment/tidemark --timeout 2m >/dev/null
wait_until "a new pod to lead" has_leader_other_than "$first"
echo "ok: a rolling update passed the Lease on"

# At 100 records a second for each subtask and a target of 70%, these rates need 3 and 2.
submit_job rate=0:175
sed "s/FLINK_PORT/${FLINK_URL##*:}/" "$ROOT/tests/cluster/job.yaml" | kubectl apply --filename - >/dev/null
wait_until "the leader to scale the job up" has_work_parallelism 3
first=$(get_leader)
kubectl --namespace tidemark delete "pod/$first" >/dev/null
wait_until "the standby to lead" has_leader_other_than "$first"
use_service orders-headless "${FLINK_URL##*:}"
set_rate 105
wait_until "its successor to scale the job down, after the chart's interval" has_work_parallelism 2
echo "ok: two leaders in turn took the job from 1 to 3 to 2 subtasks, by address and by DNS"

wait_until "the Ready condition" kubectl wait streamjob/orders --for condition=Ready --timeout 1s
wait_until "an event" has_events
metrics=$(get_from_leader /metrics)
grep -qx 'tidemark_leader 1' <<<"$metrics" || die "the leader's metrics do not say that it leads"
grep -q '^tidemark_.*"orders"' <<<"$metrics" || die "no metric names the job"
kubectl annotate streamjob/orders tidemark.dev/mode=off >/dev/null

kubectl apply --filename - >/dev/null <<YAML
{apiVersion: flink.apache.org/v1beta1, kind: FlinkDeployment, metadata: {name: other, annotations: {tidemark.dev/mode: advise}}}
YAML
wait_until "a StreamJob for the annotated FlinkDeployment" kubectl get streamjob/other
kubectl annotate flinkdeployment/other tidemark.dev/mode- >/dev/null
wait_until "that StreamJob to go with its annotation" kubectl wait streamjob/other --for delete --timeout 1s

kubectl --namespace tidemark rollout status deployment/tidemark --timeout 2m >/dev/null
log=$(get_pod_logs)
jq empty <<<"$log" || die "the log is not JSON"
if grep -i forbidden <<<"$log"; then die "the chart's RBAC refused a request"; fi
restarts=$(kubectl --namespace tidemark get pods --output 'jsonpath={..restartCount}')
[[ $restarts == "0 0" ]] || die "the pods' restart counts are $restarts"
echo "ok: status, events, metrics and annotated deployments work, and no request was refused"

helm uninstall tidemark --namespace tidemark --wait >/dev/null
wait_until "the pods to end" kubectl --namespace tidemark wait pods --all --for delete --timeout 1s
kubectl annotate streamjob/orders tidemark.dev/mode- >/dev/null
has_work_parallelism 2 || die "uninstalling changed the job"
echo "ok: uninstalling left the StreamJob, and the job at its parallelism"

# With no route to the Service's address, only the API server's proxy leads to Flink.
ip route delete 10.96.0.0/24
use_service orders-rest 8081
run_tidemark
set_rate 245
wait_until "a Tidemark outside the cluster to scale the job up" has_work_parallelism 4
echo "ok: from outside the cluster, Tidemark took the job to 4 subtasks through the API server"
