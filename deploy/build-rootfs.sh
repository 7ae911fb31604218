#!/usr/bin/env bash
# Usage: deploy/build-rootfs.sh DIR
#
# Fills DIR with all that the image holds: a static `tidemark`, and this machine's certificate
# authorities, for Flink URLs that use https.
set -euo pipefail
rootfs=$(realpath -m "${1:?usage: build-rootfs.sh DIR}")
cd "$(dirname "$0")/.."

# Naming the target keeps the flag away from procedural macros, which cannot be static.
target=$(rustc --print host-tuple)
RUSTFLAGS='-C target-feature=+crt-static' cargo build --locked --profile image --bin tidemark --target "$target"

install -D "${CARGO_TARGET_DIR:-target}/$target/image/tidemark" "$rootfs/usr/bin/tidemark"
install -D -m 644 {,"$rootfs"}/etc/ssl/certs/ca-certificates.crt
