# shellcheck shell=bash
# Shared by the scripts of the test environment. Source it; it defines:
#   ROOT, TESTENV, TOOLS   the checkout, this directory, and what setup.sh installed ($TOOLS/bin is first in PATH)
#   ADDRESS                the listen address: $TESTENV_ADDRESS, or 127.0.0.1
#   die, exit_with_usage, require_command                error handling
#   free_ports, fetch                                    networking
#   init_server, spawn, wait_until, report_ready         the lifecycle of a foreground server

TESTENV=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
ROOT=$(cd "$TESTENV/../.." && pwd)
TOOLS=$ROOT/.testbed
ADDRESS=${TESTENV_ADDRESS:-127.0.0.1}
export PATH=$TOOLS/bin:$PATH

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
exit_with_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

# require_command COMMAND INSTALL_HINT
require_command() {
  command -v "$1" >/dev/null || die "missing prerequisite: $1 ($2)"
}

# free_ports COUNT. The ports are below the ephemeral range, so that no outgoing connection takes one
# in the seconds that a server needs to bind it.
free_ports() {
  python3 - "$ADDRESS" "$1" <<'PYTHON'
import errno, random, socket, sys

sockets = []
while len(sockets) < int(sys.argv[2]):
    try:
        sockets.append(socket.create_server((sys.argv[1], random.randrange(12000, 32000))))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            sys.exit(f"cannot listen on {sys.argv[1]}: {error.strerror}")
print(*(server.getsockname()[1] for server in sockets))
PYTHON
}

# curl for the test servers: no proxy, and an HTTP error fails.
fetch() {
  curl --silent --show-error --fail-with-body --noproxy '*' --max-time 60 "$@"
}

SPAWNED=()

# init_server STATE_DIR: creates it, sets STATE, and kills all spawned processes when this script exits.
init_server() {
  mkdir -p "$1"
  STATE=$(cd "$1" && pwd)
  trap kill_spawned EXIT
  trap 'exit 0' TERM INT HUP
}

# The state is temporary, so nothing needs a graceful stop, and KILL also ends a stopped process.
kill_spawned() {
  local pid
  trap '' TERM INT HUP
  exec 2>/dev/null # The shell would report each kill.
  for pid in $(jobs -p); do
    kill -KILL "$pid" || true
  done
  wait
  rm -f "${SPAWNED[@]}"
}

# spawn NAME COMMAND...: writes $STATE/NAME.log and NAME.pid. The kernel kills the process if this
# script dies without running its traps.
spawn() {
  local name=$1
  shift
  setpriv --pdeathsig KILL "$@" <&0 >"$STATE/$name.log" 2>&1 &
  echo $! >"$STATE/$name.pid"
  SPAWNED+=("$STATE/$name.pid")
}

# wait_until DESCRIPTION COMMAND...: retries COMMAND until it succeeds. Fails when a spawned process dies,
# stdin closes or three minutes pass.
wait_until() {
  local description=$1 deadline=$((SECONDS + 180)) pid_file
  shift
  until "$@" </dev/null >"$STATE/wait_until.log" 2>&1; do
    for pid_file in "${SPAWNED[@]}"; do
      if ! kill -0 "$(<"$pid_file")" 2>/dev/null; then
        tail -n 20 "${pid_file%.pid}.log" >&2
        die "$(basename "$pid_file" .pid) exited while waiting for $description"
      fi
    done
    ((SECONDS < deadline)) || die "timed out waiting for $description: $(tail -n 1 "$STATE/wait_until.log")"
    # Not a read with a timeout: bash 5.2 can crash when that expires inside a trap.
    if read -r -t 0; then read -r _ || die "stdin closed while waiting for $description"; fi
    sleep 0.2
  done
}

# report_ready TEXT: prints the ready line, then blocks until stdin closes.
report_ready() {
  echo "ready $1"
  while read -r _; do :; done
}
