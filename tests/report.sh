#!/usr/bin/env bash
# Usage: tests/report.sh
#
# Lays out a report in headless Chromium, wide and narrow. `make test-report` runs it.
set -euo pipefail
source "$(dirname "$0")/testenv/lib.sh"
(($# == 0)) || exit_with_usage
require_command chromium "Debian: chromium"

work_directory=$(mktemp --directory --tmpdir tidemark-report.XXXXXX)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"
sed 's|name: write$|name: "<img src=x>write"|' "$ROOT/examples/scenarios/tiny-job.yaml" >job.yaml
"$ROOT/target/debug/tidemark" simulate job.yaml --report report.html >/dev/null

# The page forbids scripts, so the probe goes into a copy without that policy.
sed 's|http-equiv=Content-Security-Policy||' report.html >probed.html
cat >>probed.html <<'HTML'
<script>
const charts = [...document.querySelectorAll("svg[role=img]")];
const drawn = (chart) => [...chart.querySelectorAll("path, polyline")].some((line) => line.getTotalLength() > 0);
const checks = {
  "charts are shown": charts.length > 0 && charts.every((chart) => chart.getBoundingClientRect().height > 0),
  "each has a line": charts.every(drawn),
  "a name stays text": !document.querySelector("img") && document.body.innerText.includes("<img src=x>write"),
  "nothing overflows": document.documentElement.scrollWidth <= window.innerWidth,
};
document.title = "failed:" + Object.keys(checks).filter((name) => !checks[name]);
</script>
HTML

for width in 1280 500; do
  title=$(chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
    --user-data-dir="$work_directory/profile" --window-size="$width,900" --dump-dom "file://$work_directory/probed.html" \
    2>/dev/null | grep --only-matching --max-count 1 '<title>[^<]*')
  [[ $title == "<title>failed:" ]] || die "at $width pixels, ${title#<title>}"
  echo "ok: $width pixels"
done
