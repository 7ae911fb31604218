#!/usr/bin/env bash
# Usage: tests/testenv/submit.sh FLINK_STATE_DIR [option=value...]
#
# Starts the test job on the cluster that flink.sh runs in FLINK_STATE_DIR, and prints the job's id
# once Flink has accepted it (its tasks run a moment later). Its vertices, by name:
#
#   "Source: log" -REBALANCE-> "work" -FORWARD-> "forward" -HASH-> "keyed -> sink: Writer"
#
# An operator sleeps for each record, so a subtask of "work" handles about 1000 / work-ms a second.
#
#   name=test-job    the job's name
#   parallelism=1    of every vertex
#   max-parallelism=120
#   partitions=6     of the log; records arrive by the clock, so backlog grows during a restart
#   rate=0:50        records a second, as steps SECONDS:RATE,... counted from submission
#   period=0         repeat the steps every N seconds
#   rate-file=       an absolute path that is re-read while the job runs, and need not exist yet. A
#                    line `EPOCH_MILLIS RATE` replaces the rate from that time on. Only append:
#                      echo "$(date +%s%3N) 400" >>FILE
#   work-ms=10  forward-ms=0  keyed-ms=1      sleep for each record
#   hot-percent=0    share of the records that have the same key
#   modulus=0        feed "keyed" through a CUSTOM partitioner with this fixed channel count
#   limit=0          finish after N records a partition
#   batch=false      run in batch mode; needs a limit
#   pending=true     publish the source's pendingRecords gauge
#   snapshot=0       be a change data capture source: publish no partitions, stamp each record with
#                    the time of submission, and report isSnapshotting for N seconds
#   legacy=false     add "Source: legacy" -FORWARD-> "drop: Writer": a non-parallel SourceFunction,
#                    10 records a second, in a slot sharing group of its own
#   window=0         end with "keyed" -HASH-> "window" -REBALANCE-> "burst -> sink: Writer", where a
#                    tumbling processing-time window buffers all records for N seconds
#   burst-ms=2       sleep of "burst" for each record
#   crash-at=0       "keyed" fails 3 s after each start while it runs at this parallelism
#   assigners=0      end with "keyed" -HASH-> "bucket_assigner" -HASH-> "stream_write: lake.orders ->
#                    sink: Writer", which route files as Hudi does, with N assigners
#   writers=1        and N writers
set -euo pipefail
source "$(dirname "$0")/lib.sh"
(($# >= 1)) || exit_with_usage
[[ -f $1/url ]] || die "flink.sh has not run in $1"
url=$(<"$1/url")
export CURL_HOME=$1

# post_request PATH CURL_ARGUMENT...: prints Flink's response, or fails with its root cause.
post_request() {
  local response
  response=$(fetch "$url$1" "${@:2}") || die "$(jq -r '.errors[]' <<<"$response" | grep -v '^\s' | grep . | tail -n 1)"
  echo "$response"
}

jar=$(post_request /jars/upload --form "jarfile=@$1/job.jar" | jq -r .filename)
request=$(jq --null-input '{programArgsList: $ARGS.positional}' --args "${@:2}")
# The first SQL job loads the planner, which takes over a minute on a loaded machine.
post_request "/jars/${jar##*/}/run" --max-time 180 --header 'Content-Type: application/json' --data "$request" | jq -r .jobid
