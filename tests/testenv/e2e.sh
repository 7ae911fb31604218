# shellcheck shell=bash
# For end-to-end scripts: one control plane, one Flink cluster, one job. Source it, then call
# start_testenv. All processes and files are removed when the script exits, for any cause.
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

# start_testenv FLINK_VERSION: sets STATE and FLINK_URL, and points kubectl and helm at the new cluster.
start_testenv() {
  STATE=$(mktemp --directory --tmpdir tidemark.XXXXXX)
  trap stop_testenv EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
  # The servers inherit this stdin, which never closes. They still end with this script: see spawn.
  mkfifo "$STATE/stdin"
  exec <>"$STATE/stdin"
  export KUBECONFIG=$STATE/control-plane/kubeconfig KUBECACHEDIR=$STATE/cache

  spawn control-plane "$TESTENV/control-plane.sh" "$STATE/control-plane"
  spawn flink "$TESTENV/flink.sh" "$1" "$STATE/flink"
  wait_until "the control plane" grep -q ^ready "$STATE/control-plane.log"
  wait_until Flink grep -q ^ready "$STATE/flink.log"
  FLINK_URL=$(<"$STATE/flink/url")
}

stop_testenv() {
  local status=$? pid
  trap '' INT TERM HUP
  set +e
  if ((status > 0 && status < 128)) && [[ -f $KUBECONFIG ]]; then print_diagnostics >&2; fi
  for pid in $(jobs -p); do kill "$pid" 2>/dev/null; done
  wait
  rm -rf "$STATE"
}

print_diagnostics() {
  kubectl --request-timeout=5s describe streamjobs,pods --all-namespaces
  find "$STATE" -maxdepth 1 -name tidemark.log -exec tail -n 30 {} +
}

# Runs the binary $TIDEMARK outside the cluster, as its administrator.
run_tidemark() {
  local port
  port=$(free_ports 1)
  spawn tidemark "$TIDEMARK" run --listen "$ADDRESS:$port" --log-format text --allow-host "$ADDRESS"
  wait_until Tidemark fetch "http://$ADDRESS:$port/readyz"
}

# submit_job OPTION...: sets JOB. The options are those of submit.sh.
submit_job() {
  JOB=$("$TESTENV/submit.sh" "$STATE/flink" rate-file="$STATE/rate" "$@")
  wait_until "the job to run" has_work_parallelism 1
}

# set_rate RECORDS_PER_SECOND
set_rate() {
  echo "$(date +%s%3N) $1" >>"$STATE/rate"
}

# Prints how many subtasks of the vertex "work" are running, according to Flink.
get_work_parallelism() {
  fetch "$FLINK_URL/jobs/$JOB" |
    jq '[.vertices[] | select(.name == "work" and .tasks.RUNNING == .parallelism).parallelism][0] // 0'
}

has_work_parallelism() {
  [[ $(get_work_parallelism) == "$1" ]]
}
