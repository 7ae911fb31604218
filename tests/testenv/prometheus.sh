#!/usr/bin/env bash
# Usage: tests/testenv/prometheus.sh STATE_DIR JOB=HOST:PORT...
#
# Runs a Prometheus that scrapes each target every second, on a free port, in the foreground. Prints
# one line, `ready http://ADDRESS:PORT`, and stops when stdin closes or on TERM or INT. Run
# `setup.sh tests` first.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
(($# >= 2)) || exit_with_usage
[[ -x $TOOLS/bin/prometheus ]] || die "Prometheus is not installed: run tests/testenv/setup.sh tests"

init_server "$1"
shift
listen=$ADDRESS:$(free_ports 1)
jq --null-input '{global: {scrape_interval: "1s"}, scrape_configs: [$ARGS.positional[] | split("=")
  | {job_name: .[0], honor_labels: true, static_configs: [{targets: [.[1]]}]}]}' --args "$@" >"$STATE/prometheus.yaml"

spawn prometheus prometheus --config.file="$STATE/prometheus.yaml" --storage.tsdb.path="$STATE/data" \
  --web.listen-address="$listen"
wait_until "Prometheus" fetch "http://$listen/-/ready"
report_ready "http://$listen"
