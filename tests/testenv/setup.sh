#!/usr/bin/env bash
# Usage: tests/testenv/setup.sh [kafka|tests]
#
# Installs the test environment into .testbed/ at pinned versions. It does nothing when that is current,
# and concurrent runs are serialized. Needs Linux, micromamba, JDK 25, python3 with pip,
# curl and openssl.
#
#   .testbed/bin/                      etcd, kube-*, kubelet, kubectl, coredns, helm (4), helm3, jq, shellcheck
#   .testbed/flink-{1.20,2.3}/lib/     Flink's jars
#   .testbed/flink-{1.20,2.3}/job.jar  the test job (see submit.sh)
#   .testbed/flink-{1.20,2.3}/sql/     the table planner, and the filesystem connector with its formats
#   .testbed/flink-{1.20,2.3}/sql.jar  a job that runs a SQL script (see sql/src/testjob/SqlJob.java)
#
# With `kafka`, which needs Maven, also these, at the versions in jars.xml:
#
#   .testbed/kafka/broker/               the broker's jars, and the producer (see kafka.sh)
#   .testbed/kafka/flink-{1.20,2.3}.jar  a job that reads a topic, with the connector inside
#
# With `tests`, which needs Maven, and Go on any distribution but Debian 12, also these:
#
#   .testbed/bin/{prometheus,promtool}
#   .testbed/plugins/prometheus/       Flink 2.3's reporter, for FLINK_PLUGINS_DIR
#   .testbed/orc.jar                   a job for Flink 1.20 that writes through orc-core
set -euo pipefail
source "$(dirname "$0")/lib.sh"
[[ $* =~ ^(kafka|tests)?$ ]] || exit_with_usage

KUBERNETES=1.34.3
CONDA_PACKAGES=("kubernetes-server=$KUBERNETES" "kubernetes-node=$KUBERNETES" "kubernetes-client=$KUBERNETES"
  etcd=3.4.16 coredns=1.8.4 kubernetes-helm=4.2.0 jq=1.8.2 shellcheck=0.11.0)
HELM_3=kubernetes-helm=3.19.0
# Debian 12's package, in its current revision. Other distributions get conda-forge's, which has no
# promtool, and build that from the Go module: about six minutes of CPU time, once.
PROMETHEUS='prometheus=2.42.0+*'
CONDA_PROMETHEUS=prometheus=2.34.0
PROMTOOL=github.com/prometheus/prometheus/cmd/promtool@v0.316.0
REPORTER=org.apache.flink:flink-metrics-prometheus:2.3.0
# Each release of PyPI's apache-flink-libraries, with the SHA-256 of its archive.
declare -A FLINK=(
  [1.20.5]=e6aee62ea1a1fe7b32e28894ad079f3f1a50a372a4caac3df52405267f4228c8
  [2.3.0]=38ece876553286b3a285cf344c2d2038f8a7ca10da5df54d5107250386d64151
)
# Neither Flink release supports Java 25: 1.20 has images up to Java 17, and 2.3 up to Java 21.
declare -A JAVA_RELEASE=([1.20]=17 [2.3]=21 [kafka]=25)

# run_step NAME FINGERPRINT COMMAND...: runs COMMAND unless it last finished with this fingerprint.
run_step() {
  local name=$1 fingerprint=$2 stamp=$TOOLS/stamps/$1
  shift 2
  if [[ -f $stamp && $(<"$stamp") == "$fingerprint" ]]; then return; fi
  echo "test environment: installing $name" >&2
  rm -rf "$stamp" "$SCRATCH"
  mkdir "$SCRATCH"
  "$@" >&2
  rm -rf "$SCRATCH"
  echo "$fingerprint" >"$stamp"
}

# install_conda_packages PREFIX PACKAGE...
install_conda_packages() {
  require_command micromamba "https://mamba.readthedocs.io"
  rm -rf "${TOOLS:?}/$1"
  micromamba create --yes --quiet --prefix "$TOOLS/$1" --override-channels --channel conda-forge "${@:2}"
}

install_programs() {
  local program
  install_conda_packages conda "${CONDA_PACKAGES[@]}"
  for program in etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl coredns helm jq shellcheck; do
    ln -sfn "../conda/bin/$program" "$TOOLS/bin/$program"
  done
}

install_helm_3() {
  install_conda_packages conda-helm3 "$HELM_3"
  ln -sfn ../conda-helm3/bin/helm "$TOOLS/bin/helm3"
}

# install_flink RELEASE DIR
install_flink() {
  python3 -m pip --version >/dev/null 2>&1 || die "missing prerequisite: pip (Debian: python3-pip)"
  echo "apache-flink-libraries==$1 --hash=sha256:${FLINK[$1]}" >"$SCRATCH/requirements.txt"
  python3 -m pip download --quiet --no-deps --use-pep517 --dest "$SCRATCH" --requirement "$SCRATCH/requirements.txt"
  # One release is a wheel and the other a source archive, with the jars in different directories.
  local archive=("$SCRATCH"/apache*)
  case ${archive[0]} in
    *.whl) python3 -m zipfile --extract "${archive[0]}" "$SCRATCH/unpacked" ;;
    *) tar -xzf "${archive[0]}" -C "$SCRATCH" ;;
  esac
  rm -rf "${2:?}"/{lib,sql}
  mkdir -p "$2"/{lib,sql}
  find "$SCRATCH" \( -path '*/lib/flink-dist-*.jar' -o -path '*/lib/log4j-*.jar' \) -exec mv -t "$2/lib" {} +
  find "$SCRATCH" -regextype egrep -regex '.*/lib/flink-(table|cep|connector|csv|json)-[^/]*\.jar' -exec mv -t "$2/sql" {} +
  find "$SCRATCH" -name bash-java-utils.jar -exec mv -t "$2" {} +
}

# compile RUNTIME CLASSPATH SOURCE...: into $SCRATCH/classes. RUNTIME is a key of JAVA_RELEASE.
compile() {
  # Flink's jar names annotations and paths that it does not ship, hence the two exceptions.
  javac --release "${JAVA_RELEASE[$1]}" -proc:none -Xlint:all,-classfile,-path -Werror \
    -cp "$2" -d "$SCRATCH/classes" "${@:3}"
}

# build_job VERSION CLASS JAR SOURCE...
build_job() {
  local flink=$TOOLS/flink-$1
  compile "$1" "$flink/lib/*:$flink/sql/*" "${@:4}"
  jar --create --file "$SCRATCH/$3" --main-class "testjob.$2" -C "$SCRATCH/classes" .
  mv "$SCRATCH/$3" "$flink/$3"
}

# copy_maven_jars PROFILE DIR
copy_maven_jars() {
  require_command mvn "Debian: maven"
  mvn --batch-mode --quiet --file "$TESTENV/jars.xml" --activate-profiles "$1" \
    dependency:copy-dependencies -DoutputDirectory="$2"
}

install_broker() {
  local broker=$TOOLS/kafka/broker
  rm -rf "$broker"
  copy_maven_jars broker "$broker"
  compile kafka "$broker/*" "$TESTENV/kafka/src/testjob/Feed.java"
  jar --create --file "$broker/feed.jar" -C "$SCRATCH/classes" .
}

# build_bundle VERSION PROFILE CLASS JAR SOURCE...: Flink loads the jars in a job's own lib/.
build_bundle() {
  copy_maven_jars "$2" "$SCRATCH/classes/lib"
  compile "$1" "$TOOLS/flink-$1/lib/*:$SCRATCH/classes/lib/*" "${@:5}"
  jar --create --no-compress --file "$TOOLS/$4" --main-class "testjob.$3" -C "$SCRATCH/classes" .
}

install_debian_prometheus() {
  local apt=(apt-get -qq -o "Dir::State::Lists=$SCRATCH/lists" -o "Dir::Cache=$SCRATCH" -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$SCRATCH/lists/partial"
  "${apt[@]}" update
  (cd "$SCRATCH" && "${apt[@]}" download "$PROMETHEUS")
  dpkg-deb --extract "$SCRATCH"/prometheus_*.deb "$SCRATCH/unpacked"
  mv "$SCRATCH"/unpacked/usr/bin/{prometheus,promtool} "$TOOLS/bin"
}

install_portable_prometheus() {
  require_command go "https://go.dev/dl"
  install_conda_packages conda-prometheus "$CONDA_PROMETHEUS"
  ln -sfn ../conda-prometheus/bin/prometheus "$TOOLS/bin/prometheus"
  go -C "$SCRATCH" mod init build
  go -C "$SCRATCH" get -tool "$PROMTOOL"
  # The tag leaves out service discovery, which the rule tests do not use.
  go -C "$SCRATCH" build -buildvcs=false -tags remove_all_sd -o "$TOOLS/bin/promtool" "${PROMTOOL%@*}"
}

install_reporter() {
  require_command mvn "Debian: maven"
  rm -rf "$TOOLS/plugins/prometheus"
  mvn --batch-mode --quiet --file "$TESTENV/jars.xml" dependency:copy -Dartifact="$REPORTER" \
    -DoutputDirectory="$TOOLS/plugins/prometheus"
}

[[ $(uname) == Linux ]] || die "the test environment runs on Linux only"
require_command flock "Debian: util-linux"
require_command setpriv "Debian: util-linux"
require_command curl "Debian: curl"
require_command openssl "Debian: openssl"
require_command python3 "Debian: python3"
require_command javac "JDK 25"

mkdir -p "$TOOLS/bin" "$TOOLS/stamps"
SCRATCH=$TOOLS/scratch
exec {lock}>"$TOOLS/lock"
flock "$lock"

run_step programs "${CONDA_PACKAGES[*]}" install_programs
run_step helm3 "$HELM_3" install_helm_3
for release in "${!FLINK[@]}"; do
  version=${release%.*}
  sources=("$TESTENV"/job/{src,"src-$version"}/testjob/*.java)
  run_step "flink-$version" "$release $(declare -f install_flink | sha256sum)" install_flink "$release" "$TOOLS/flink-$version"
  run_step "job-$version" "$release ${JAVA_RELEASE[$version]} $(cat "${sources[@]}" | sha256sum)" \
    build_job "$version" TestJob job.jar "${sources[@]}"
  sources+=("$TESTENV"/sql/src/testjob/*.java)
  run_step "sql-job-$version" "$release ${JAVA_RELEASE[$version]} $(cat "${sources[@]}" | sha256sum)" \
    build_job "$version" SqlJob sql.jar "${sources[@]}"
done

if [[ $* == tests ]]; then
  if grep --quiet --no-messages '^VERSION_CODENAME=bookworm' /etc/os-release; then
    run_step prometheus "$PROMETHEUS" install_debian_prometheus
  else
    run_step prometheus "$CONDA_PROMETHEUS $PROMTOOL" install_portable_prometheus
  fi
  run_step reporter "$REPORTER" install_reporter
  sources=("$TESTENV"/{orc/src,job/src,job/src-1.20}/testjob/*.java)
  run_step orc "$(cat "$TESTENV/jars.xml" "${sources[@]}" | sha256sum)" build_bundle 1.20 orc OrcJob orc.jar "${sources[@]}"
fi

if [[ $* == kafka ]]; then
  sources=("$TESTENV"/kafka/src/testjob/KafkaJob.java "$TESTENV"/job/src/testjob/{Options,SleepingMap}.java)
  fingerprint=$(cat "$TESTENV"/{jars.xml,kafka/src/testjob/Feed.java} "${sources[@]}" | sha256sum)
  run_step kafka "$fingerprint" install_broker
  for release in "${!FLINK[@]}"; do
    version=${release%.*}
    run_step "kafka-job-$version" "$release $fingerprint" \
      build_bundle "$version" "flink-$version" KafkaJob "kafka/flink-$version.jar" "${sources[@]}"
  done
fi
