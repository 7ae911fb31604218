#!/usr/bin/env bash
# Usage: shuffle.sh IMAGE_ARCHIVE...   (run.sh starts it, as the first process of the node)
#
# Installs the chart with Shuffles on, and runs examples/shuffle as real pods twice: unmodified, and
# with a retried producer and a leader that is killed between its two patches of the consumer. Both
# counts must equal a serial one.
set -euo pipefail
source "$(dirname "$0")/scenario.sh"
example=$ROOT/examples/shuffle
keep_suspended=$ROOT/tests/integration/shuffle/keep-suspended.yaml

# start_word_count NAMESPACE JQ_FILTER: applies the example, as the filter changes each of its objects.
# Makes that the current namespace, and sets DATA to the directory of its volume.
start_word_count() {
  DATA=$STATE/$1
  mkdir --mode 777 "$DATA"
  kubectl create namespace "$1" >/dev/null
  kubectl config set-context --current --namespace "$1" >/dev/null
  kubectl apply --filename - >/dev/null <<YAML
apiVersion: v1
kind: PersistentVolume
metadata: {name: $1}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  hostPath: {path: $DATA}
  claimRef: {namespace: $1, name: words}
YAML
  kubectl create --kustomize "$example" --dry-run=client --output json |
    jq "(.spec.template.spec.containers[0].image | strings) = \"localhost/busybox:test\" | $2" |
    kubectl apply --filename - >/dev/null
}

# matches_object OBJECT JQ_EXPRESSION
matches_object() {
  kubectl get "$1" --output json | jq --exit-status "$2" >/dev/null
}

get_status() {
  kubectl get shuffle/words --output json | jq --raw-output --compact-output ".status | $1"
}

is_resume_rejected() {
  ! kubectl patch job/reduce --dry-run=server --patch 'spec: {suspend: false}'
}

kill_leader() {
  local container
  container=$(kubectl --namespace tidemark get "pod/$(get_leader)" --output 'jsonpath={..containerStatuses[0].containerID}')
  ctr --namespace k8s.io tasks kill --signal KILL "${container#containerd://}"
}

# compare_counts DESCRIPTION
compare_counts() {
  wait_until "the Shuffle to complete" kubectl wait shuffle/words --for condition=Complete --timeout 1s
  cmp <(sort "$DATA"/counts/*) "$STATE/serial" || die "the counts differ from a serial run"
  matches_object shuffle/words ".status.producers[0] | .reports == 8 and .bytes == $bytes" ||
    die "the reports do not add up to $bytes bytes: $(get_status .producers)"
  echo "ok: $1, $(wc -l <"$STATE/serial") counts equal a serial run;" \
    "$(get_status '"ranges \(.decision.ranges), estimate off by \(.finalErrorPercent)%"')"
}

start_test_node "$@"
install_chart --set shuffle.enabled=true
"$example/text.sh" {0..7} | sort | uniq --count | awk '{ print $2, $1 }' | sort >"$STATE/serial"
bytes=$("$example/text.sh" {0..7} | wc --bytes)

start_word_count plain .
compare_counts "with the unmodified example"

# Producer 1 fails once, after its work and its report. The last four wait for a file.
# shellcheck disable=SC2016 # The pod's shell expands it.
export FAULTY_PRODUCER='
  while [ "$JOB_COMPLETION_INDEX" -ge 4 ] && [ ! -e /data/go ]; do sleep 1; done
  sh /scripts/map.sh || exit
  if [ "$JOB_COMPLETION_INDEX" = 1 ] && mkdir /data/failed; then exit 1; fi'
kubectl apply --filename "$keep_suspended" >/dev/null
start_word_count faulty 'if .metadata.name == "map"
  then .spec.template.spec.containers[0].command = ["sh", "-c", env.FAULTY_PRODUCER] else . end'
wait_until "the policy to take effect" is_resume_rejected
wait_until "the second patch" matches_object shuffle/words '.status.conditions[0].message | contains("Jobs stay suspended")'
kill_leader
decision=$(get_status .decision)
matches_object job/reduce ".spec.suspend and .spec.completions == $decision.consumers" || die "the consumer is not half patched"
kubectl delete --filename "$keep_suspended" >/dev/null

wait_until "a successor to release some consumers" matches_object job/reduce '.status.ready > 0'
matches_object job/reduce '.spec.parallelism < .spec.completions' || die "all consumers were released at once"
touch "$DATA/go"
wait_until "the producers" kubectl wait shuffle/words --for condition=ProducersDone --timeout 1s
done_at=$SECONDS
compare_counts "with a retry and a killed leader"
matches_object job/map '.status.failed == 1' || die "no producer was retried"
[[ $(get_status .decision) == "$decision" ]] || die "the decision was made twice"
echo "ok: the decision was made once, and the early consumers ended $((SECONDS - done_at)) s after the producers"

log=$(get_pod_logs)
if grep -i forbidden <<<"$log" | grep -v "Jobs stay suspended"; then die "the chart's RBAC refused a request"; fi
