#!/bin/sh
# A consumer. It counts the words in its range of partitions, into $DATA/counts/INDEX.
set -eu
range=$(echo "$RANGES" | cut -d , -f $((JOB_COMPLETION_INDEX + 1)))

# A consumer may start before the last producer ends. As a container's first process, it ignores
# TERM unless it has a trap.
trap 'exit 143' TERM
while state=$(cat "$PRODUCERS") && [ "$state" = running ]; do sleep 1; done
if [ "$state" != "done" ]; then
  echo "The producers' state is '$state', not 'done'." >&2
  exit 1
fi

set --
for partition in $(seq "${range%-*}" "${range#*-}"); do
  set -- "$@" "$DATA"/map/*/"partition-$partition"
done
mkdir -p "$DATA/counts"
attempt=$(mktemp "$DATA/attempt.XXXXXX")
awk '{ counts[$0]++ } END { for (word in counts) print word, counts[word] }' "$@" >"$attempt"
chmod a+r "$attempt"
mv "$attempt" "$DATA/counts/$JOB_COMPLETION_INDEX"
echo "Counted partitions $range."
