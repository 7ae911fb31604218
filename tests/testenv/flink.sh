#!/usr/bin/env bash
# Usage: tests/testenv/flink.sh 1.20|2.3 STATE_DIR ['key: value'...]
#
# Runs a Flink session cluster (adaptive scheduler, one TaskManager with 12 slots) on free ports,
# in the foreground. When the slots are up, prints one line: `ready http://ADDRESS:PORT`. Stops
# everything when stdin closes or on TERM or INT, so hold a pipe open on its stdin. Run setup.sh
# first; start jobs with submit.sh.
#
# flink.yaml holds the configuration: metrics, checkpoints and rescales work at a scale of seconds.
# Each 'key: value' adds to it or replaces that key; 'key:' alone removes it.
#
# With 'security.ssl.rest.enabled: true' the address is https, and STATE_DIR/tls gets keytool's
# self-signed {server,client}.{keystore,truststore}, whose password is "keystore-secret". Each side's
# truststore holds the other's certificate. Run curl with CURL_HOME=STATE_DIR.
#
# Any key that starts with 'table.' adds the table planner and the filesystem connector to the class
# path, as sql.jar requires.
#
# A key that names PrometheusReporterFactory loads that plugin; see `setup.sh tests`.
#
# With 'taskmanager.memory.process.size', the TaskManager's memory is computed by Flink, as in its
# own start scripts, and flink.yaml's sizes are left out. 'env.hadoop.conf.dir' is added to the class path.
# 'env.java.opts.taskmanager' adds options to the TaskManager's JVM.
#
# STATE_DIR gets {jobmanager,taskmanager}.{pid,log}. A test may stop or kill those processes; they
# are not restarted. TESTENV_ADDRESS sets the REST address (default 127.0.0.1).
set -euo pipefail
source "$(dirname "$0")/lib.sh"
[[ $# -ge 2 && $1 =~ ^(1\.20|2\.3)$ ]] || exit_with_usage
flink=$TOOLS/flink-$1
[[ -f $flink/job.jar ]] || die "Flink $1 is not installed: run make setup"

init_server "$2"
shift 2
mkdir -p "$STATE/conf" "$STATE/tmp"
ports=$(free_ports 2)
read -r rest_port rpc_port <<<"$ports"

export CURL_HOME=$STATE
: >"$STATE/.curlrc"
scheme=http

# create_self_signed NAME TRUSTED_BY. The host name differs from the one that clients use.
create_self_signed() {
  local keytool=(keytool -J-XX:TieredStopAtLevel=1 -noprompt -alias "$1" -storepass keystore-secret)
  "${keytool[@]}" -genkeypair -keystore "$STATE/tls/$1.keystore" -storetype PKCS12 -keyalg RSA -keysize 2048 \
    -dname "CN=$1.example" -ext "SAN=dns:$1.example"
  openssl pkcs12 -in "$STATE/tls/$1.keystore" -passin pass:keystore-secret -nokeys | openssl x509 -out "$STATE/tls/$1.crt"
  "${keytool[@]}" -importcert -keystore "$STATE/tls/$2.truststore" -storetype PKCS12 -file "$STATE/tls/$1.crt"
}

if [[ " $* " == *" security.ssl.rest.enabled: true "* ]]; then
  scheme=https
  rm -rf "$STATE/tls"
  mkdir "$STATE/tls"
  create_self_signed server client 2>"$STATE/keytool.log"
  create_self_signed client server 2>>"$STATE/keytool.log"
  set -- "security.ssl.rest."{keystore,truststore,key}"-password: keystore-secret" \
    "security.ssl.rest.keystore: $STATE/tls/server.keystore" \
    "security.ssl.rest.truststore: $STATE/tls/server.truststore" "$@"
  printf '%s\n' insecure 'cert-type P12' "cert $STATE/tls/client.keystore:keystore-secret" >"$STATE/.curlrc"
fi

has_process_size=false
if [[ " $* " == *" taskmanager.memory.process.size: "* ]]; then has_process_size=true; fi

# The last value of a key wins.
{
  if $has_process_size; then sed '/^taskmanager.cpu.cores/,$d' "$TESTENV/flink.yaml"; else cat "$TESTENV/flink.yaml"; fi
  printf '%s\n' "rest.address: $ADDRESS" "rest.bind-address: $ADDRESS" "rest.port: $rest_port" \
    "jobmanager.rpc.port: $rpc_port" "io.tmp.dirs: $STATE/tmp" "web.tmpdir: $STATE/tmp" \
    "execution.checkpointing.dir: file://$STATE/checkpoints" "$@"
} | tac | awk -F: '/^[a-z]/ && !seen[$1]++ && !/^[^:]*: *$/' | sort >"$STATE/conf/config.yaml"

url=$scheme://$ADDRESS:$(sed -n 's/^rest\.port: *//p' "$STATE/conf/config.yaml")
echo "$url" >"$STATE/url"
ln -sfn "$flink/job.jar" "$STATE/job.jar"

if [[ " $* " == *PrometheusReporterFactory* ]]; then export FLINK_PLUGINS_DIR=$TOOLS/plugins; fi

hadoop=$(sed -n 's/^env\.hadoop\.conf\.dir: */:/p' "$STATE/conf/config.yaml")
table=
if [[ " $* " == *" table."* ]]; then table=":$flink/sql/*"; fi
limits=(-Xmx384m)

# start_jvm NAME MAIN_CLASS ARGUMENT... One compiler tier and one collector thread leave the cores to the tests.
# Java 17 crashes on the cgroup mounts of the test node, so it is told its limits instead. On a
# loaded machine Pekko exceeds its 10 s startup timeout, which no option of Flink's sets.
start_jvm() {
  spawn "$1" java "${limits[@]}" -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData \
    -XX:-UseContainerSupport -XX:ActiveProcessorCount=2 -Dpekko.remote.classic.startup-timeout=150s \
    --add-opens=java.base/java.lang=ALL-UNNAMED --add-opens=java.base/java.util=ALL-UNNAMED \
    -Djava.net.preferIPv4Stack=true -Djava.io.tmpdir="$STATE/tmp" \
    -Dlog4j.configurationFile="$TESTENV/log4j2.properties" \
    -cp "$flink/lib/*$table$hadoop" "org.apache.flink.runtime.$2" --configDir "$STATE/conf" "${@:3}"
}

has_slots() {
  fetch "$url/overview" | jq --exit-status '."slots-total" > 0'
}

start_jvm jobmanager entrypoint.StandaloneSessionClusterEntrypoint
memory_arguments=()
if $has_process_size; then
  java -XX:TieredStopAtLevel=1 -cp "$flink/bash-java-utils.jar:$flink/lib/*" \
    org.apache.flink.runtime.util.bash.BashJavaUtils GET_TM_RESOURCE_PARAMS --configDir "$STATE/conf" >"$STATE/memory.log" 2>&1
  { read -ra limits && read -ra memory_arguments; } < <(sed -n 's/^BASH_JAVA_UTILS_EXEC_RESULT://p' "$STATE/memory.log")
fi
read -ra jvm_options <<<"$(sed -n 's/^env\.java\.opts\.taskmanager: *//p' "$STATE/conf/config.yaml")"
limits+=("${jvm_options[@]}")
start_jvm taskmanager taskexecutor.TaskManagerRunner "${memory_arguments[@]}"
wait_until "Flink's slots" has_slots
report_ready "$url"
