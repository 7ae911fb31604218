#!/usr/bin/env bash
# Usage: examples/demo.sh [1.20|2.3]
#
# Starts a Kubernetes control plane, Flink (2.3 by default) and Tidemark on this machine. A real job
# then scales up with its load, waits for the scale-down window, and scales down to the highest
# recommendation in it. It uses no cluster of yours and removes its files. `make demo` runs it.
set -euo pipefail
source "$(dirname "$0")/../tests/testenv/e2e.sh"
[[ $# -le 1 && ${1:-2.3} =~ ^(1\.20|2\.3)$ ]] || exit_with_usage
version=${1:-2.3}

# Records per second. At the 70% target a subtask takes 70, so these need 1, 4 and 3 subtasks.
LOW_RATE=30 HIGH_RATE=270 MEDIUM_RATE=175

print_paragraph() {
  printf '\n'
  fmt --width 90 <<<"$*"
}

# set_load RATE NARRATION
set_load() {
  rate=$1
  set_rate "$rate"
  print_paragraph "${@:2}"
  print_row time records/s running needed "scale-down"
}

print_row() {
  printf '  %5s  %9s  %7s  %6s  %s\n' "$@" | sed 's/ *$//'
}

# Reads the job's parallelism from Flink and the rest from the StreamJob's status. Prints a row when
# something changed, and every ten seconds.
observe_job() {
  local vertex_status
  running=$(get_work_parallelism)
  vertex_status=$(kubectl get streamjob orders --output json | jq --raw-output '
    [.status.vertices[]? | select(.name == "work")][0]
    | [.recommended // "-", .scaleDown.target // "-",
       (.scaleDown.notBefore // empty | sub("\\.[0-9]+"; "") | [fromdate - now, 0] | max | ceil)]
    | join(" ")')
  read -r needed target remaining <<<"$vertex_status"
  if [[ "$rate $running $needed $target" != "$shown" ]] || ((SECONDS - shown_at >= 10)); then
    shown="$rate $running $needed $target" shown_at=$SECONDS
    print_row "${SECONDS}s" "$rate" "${running/#0/-}" "$needed" "${remaining:+to $target, not for another ${remaining}s}"
  fi
}

# watch_until ARITHMETIC: a condition on `running`, `needed` or SECONDS.
watch_until() {
  local deadline=$((SECONDS + 120))
  while observe_job; [[ $needed == - ]] || ! (($1)); do
    ((SECONDS < deadline)) || die "timed out waiting for $1"
    sleep 1
  done
}

require_command cargo "https://rustup.rs"
echo "Building Tidemark."
TIDEMARK=$(cargo build --locked --manifest-path "$ROOT/Cargo.toml" --bin tidemark --message-format json-render-diagnostics |
  jq --raw-output '.executable // empty')

echo "Starting Kubernetes, Flink $version and Tidemark. Ctrl-C stops them all."
start_testenv "$version"
kubectl apply --filename "$ROOT/crds" >/dev/null
wait_until "the CRD" kubectl get streamjobs
run_tidemark
submit_job name=orders rate="0:$LOW_RATE"

print_paragraph "The job \"orders\" is running: $FLINK_URL. One subtask of its vertex \"work\"" \
  "can handle 100 records a second. This StreamJob enables Tidemark for it:"
echo
sed -e '/^#/d' -e "s|http://localhost:8081|$FLINK_URL|" "$ROOT/examples/demo-job.yaml" >"$STATE/job.yaml"
sed 's/^/  /' "$STATE/job.yaml"
kubectl apply --filename "$STATE/job.yaml" >/dev/null

SECONDS=0 shown='' shown_at=0
set_load $LOW_RATE "1. The load is low, and one subtask is enough."
watch_until 'needed == 1'

set_load $HIGH_RATE "2. The load rises. Tidemark scales the job up immediately."
watch_until 'running == 4'
until=$((SECONDS + 15))
watch_until "SECONDS >= $until"

set_load $MEDIUM_RATE "3. The load falls, and 3 subtasks are enough. Every rescale is a restart, so Tidemark" \
  "waits 60s before it scales down. This scale-down window tracks the highest recommendation."
watch_until 'needed == 3'
until=$((SECONDS + 25))
watch_until "SECONDS >= $until"

set_load $LOW_RATE "4. The load is low again. When the scale-down window ends, the job scales down to the" \
  "highest recommendation in that window, not to the current one."
watch_until 'running > 0 && running < 4'
((running == 3)) || die "the job scaled down to $running subtasks, not to 3"
wait_until "the StreamJob to confirm it" kubectl wait streamjob/orders --for 'jsonpath={.status.slots}=3' --timeout 1s

print_paragraph "It runs at 3, so a moderate rise in load would cost no restart. In Kubernetes:"
echo
kubectl get streamjob orders | sed 's/^/  /'
echo
kubectl events --for streamjob/orders --output json |
  jq --raw-output '.items[] | "\(.reason): \(.message)"' | sed 's/^/  /'
print_paragraph "Cleaning up."
