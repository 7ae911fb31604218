#!/usr/bin/env bash
# Usage: tests/install.sh
#
# Installs the last commit as a user would, from `cargo package` output and with `cargo install
# --git`, and runs each copy away from the checkout. `make test-install` runs it.
set -euo pipefail
source "$(dirname "$0")/testenv/lib.sh"
(($# == 0)) || exit_with_usage

work_directory=$(mktemp --directory --tmpdir tidemark-install.XXXXXX)
trap 'rm -rf "$work_directory"' EXIT
# Unoptimized, and with dependencies that are built once.
install=(cargo install --locked --debug --quiet --target-dir "$ROOT/target/install")

git clone --quiet "$ROOT" "$work_directory/clone"
(cd "$work_directory/clone" && cargo package --locked --no-verify --quiet --target-dir "$work_directory/packaged")
mkdir "$work_directory/unpacked"
tar --extract --strip-components 1 --directory "$work_directory/unpacked" --file "$work_directory"/packaged/package/*.crate
cd "$work_directory"
"${install[@]}" --root from-package --path unpacked
"${install[@]}" --root from-git --git "file://$work_directory/clone"
cp clone/examples/streamjob.yaml clone/examples/scenarios/tiny-job.yaml clone/crds/*.yaml .
rm -rf clone unpacked

for root in from-package from-git; do
  for program in tidemark kubectl-tidemark; do
    "$root/bin/$program" crds | cmp - streamjobs.tidemark.dev.yaml
  done
  "$root/bin/tidemark" check --quiet streamjob.yaml
  "$root/bin/tidemark" simulate tiny-job.yaml --report "$root.html" >/dev/null
  grep --quiet '<svg' "$root.html"
  echo "ok: $root"
done
