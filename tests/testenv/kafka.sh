#!/usr/bin/env bash
# Usage: tests/testenv/kafka.sh STATE_DIR
#
# Runs one Kafka broker (KRaft) on free ports, in the foreground. When it serves, prints one line:
# `ready ADDRESS:PORT`. Stops when stdin closes or on TERM or INT. Run `setup.sh kafka` first.
#
# A file STATE_DIR/topics/NAME.feed with the line `PARTITIONS ACTIVE RATE` creates the topic NAME, or
# adds partitions to it, and writes RATE records of 1 KB a second to the first ACTIVE of them. Move
# the file into place, to change it at any time. NAME.partitions then says how many there are.
set -euo pipefail
source "$(dirname "$0")/lib.sh"
(($# == 1)) || exit_with_usage
[[ -f $TOOLS/kafka/broker/feed.jar ]] || die "Kafka is not installed: run tests/testenv/setup.sh kafka"

init_server "$1"
rm -rf "$STATE/data" "$STATE/topics"
ports=$(free_ports 2)
read -r port controller_port <<<"$ports"

cat >"$STATE/server.properties" <<PROPERTIES
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@$ADDRESS:$controller_port
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://$ADDRESS:$port,CONTROLLER://$ADDRESS:$controller_port
log.dirs=$STATE/data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
log.cleaner.dedupe.buffer.size=2097152
broker.session.timeout.ms=60000
PROPERTIES

java=(java -Xmx384m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -cp "$TOOLS/kafka/broker/*")
"${java[@]}" kafka.tools.StorageTool format --cluster-id dGlkZW1hcmstdGVzdGJlZA --config "$STATE/server.properties" \
  >"$STATE/format.log" 2>&1 || die "cannot format the broker's storage: $(tail -n 5 "$STATE/format.log")"
spawn broker "${java[@]}" kafka.Kafka "$STATE/server.properties"
wait_until "the broker" grep --quiet 'Kafka Server started' "$STATE/broker.log"
spawn feed "${java[@]}" testjob.Feed "$ADDRESS:$port" "$STATE/topics"
wait_until "the feed" test -d "$STATE/topics"
report_ready "$ADDRESS:$port"
