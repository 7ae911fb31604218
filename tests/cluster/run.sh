#!/usr/bin/env bash
# Usage: tests/cluster/run.sh [--binary PATH] [streaming | shuffle]...
#
# Builds the image, then runs each scenario, or those named, on a one-node cluster with real pods.
# The node lives in its own network, mount, process and cgroup namespaces: it has no route out, and
# ends with this script. `make test-cluster` runs it; docs/testing.md lists the prerequisites.
#
# With --binary, the image holds that `tidemark` and its libraries, and no release build is made.
set -euo pipefail
source "$(dirname "$0")/../testenv/lib.sh"
binary=
if [[ ${1-} == --binary ]]; then
  [[ -x ${2-} ]] || die "--binary needs the path of a tidemark, such as target/debug/tidemark"
  binary=$2
  shift 2
fi
(($#)) || set -- streaming shuffle
for scenario; do [[ $scenario == @(streaming|shuffle) ]] || exit_with_usage; done
script_directory=$ROOT/tests/cluster

((EUID == 0)) || die "missing prerequisite: root, to run pods"
[[ -d /sys/fs/cgroup/memory ]] || die "missing prerequisite: cgroup v1"
require_command cargo "https://rustup.rs"
require_command kubelet "run make setup"
for program in buildah containerd runc iptables; do require_command $program "Debian: $program"; done
require_command busybox "Debian: busybox-static"
require_command ip "Debian: iproute2"
require_command /usr/lib/cni/bridge "Debian: containernetworking-plugins"

work_directory=$(mktemp --directory --tmpdir tidemark-cluster.XXXXXX)
cgroups=()

clean_up() {
  local cgroup
  trap '' INT TERM HUP
  for pid in $(jobs -p); do kill -KILL "$pid" 2>/dev/null || true; done
  wait 2>/dev/null
  # A cgroup is busy until the kernel has ended all of the node's processes.
  for cgroup in "${cgroups[@]}"; do
    for _ in {1..100}; do
      if find "$cgroup" -depth -type d -delete 2>/dev/null; then continue 2; fi
      sleep 0.1
    done
    echo "could not remove $cgroup" >&2
  done
  rm -rf "$work_directory"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# build_image NAME BUILD_ARGUMENT...: writes localhost/NAME:test to $work_directory/NAME.tar.
build_image() {
  local buildah=(buildah --root "$work_directory/images" --runroot "$work_directory/images-run" --storage-driver vfs)
  "${buildah[@]}" build --quiet --pull-never --tag "localhost/$1:test" "${@:2}" >/dev/null
  "${buildah[@]}" push --quiet "localhost/$1:test" "oci-archive:$work_directory/$1.tar:localhost/$1:test"
}

# add_program PROGRAM ROOTFS PATH: with the libraries that it loads, if any.
add_program() {
  local library
  install -D "$1" "$2$3"
  for library in $(ldd "$1" 2>/dev/null | grep --only-matching '/[^ ]*'); do
    install -D "$library" "$2$library"
  done
}

if [[ -n $binary ]]; then
  add_program "$binary" "$work_directory/build/rootfs" /usr/bin/tidemark
else
  "$ROOT/deploy/build-rootfs.sh" "$work_directory/build/rootfs"
fi
build_image tidemark --file "$ROOT/deploy/Dockerfile" --build-context build="$work_directory/build" "$ROOT"
echo "ok: built an image of $(du --human-readable "$work_directory/tidemark.tar" | cut -f 1)"

mkdir "$work_directory/pause"
rustc -C target-feature=+crt-static -C strip=symbols -o "$work_directory/pause/pause" "$script_directory/pause.rs"
printf '%s\n' 'FROM scratch' 'COPY pause /' 'ENTRYPOINT ["/pause"]' >"$work_directory/pause/Dockerfile"
build_image pause "$work_directory/pause"

add_program "$(command -v busybox)" "$work_directory/busybox/rootfs" /bin/busybox
for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$work_directory/busybox/rootfs/bin/$applet"; done
printf '%s\n' 'FROM scratch' 'COPY rootfs /' 'ENV PATH=/bin' >"$work_directory/busybox/Dockerfile"
build_image busybox "$work_directory/busybox"

# The node gets a cgroup below ours in each hierarchy, so whatever limits us limits its pods too.
while IFS=: read -r _ controllers path; do
  [[ -n $controllers && -d /sys/fs/cgroup/${controllers#name=} ]] || continue
  cgroup=/sys/fs/cgroup/${controllers#name=}$path/${work_directory##*/}
  mkdir "$cgroup"
  cgroups+=("$cgroup")
  if [[ $controllers == cpuset ]]; then
    for file in cpuset.cpus cpuset.mems; do cat "$cgroup/../$file" >"$cgroup/$file"; done
  fi
done </proc/self/cgroup

for scenario; do
  (
    for cgroup in "${cgroups[@]}"; do echo $BASHPID >"$cgroup/cgroup.procs"; done
    export TMPDIR=$work_directory TIDEMARK=$work_directory/build/rootfs/usr/bin/tidemark
    exec setpriv --pdeathsig KILL unshare --net --mount --uts --cgroup --pid --mount-proc --kill-child \
      "$script_directory/$scenario.sh" "$work_directory"/{pause,busybox,tidemark}.tar
  ) &
  wait $!
done
