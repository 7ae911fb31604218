#!/bin/sh
# A producer. It sorts its part of the text into $PARTITIONS files, and reports their sizes.
set -eu
output=$DATA/map/$JOB_COMPLETION_INDEX
mkdir -p "$output"
attempt=$(mktemp -d "$DATA/attempt.XXXXXX")

sh "$(dirname "$0")/text.sh" "$JOB_COMPLETION_INDEX" >"$attempt/text"
awk -v partitions="$PARTITIONS" -v prefix="$attempt/partition-" '
  function partition_of(word,    position, hash) {
    for (position = 1; position <= length(word); position++)
      hash = (hash * 37 + index("abcdefghijklmnopqrstuvwxyz0123456789", substr(word, position, 1))) % 65521
    return hash % partitions
  }
  # One character per size: A is empty, / is the largest, and four steps down halve it.
  function encode_size(size,    step, threshold) {
    if (!size) return "A"
    # The nearest step to 63 + 4 * log2(size / largest), for an awk that lacks log.
    threshold = largest * 0.917004
    for (step = 63; step > 1 && size < threshold; step--) threshold *= 0.840896
    return substr("BCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", step, 1)
  }
  BEGIN { for (p = 0; p < partitions; p++) printf "" >(prefix p) }
  {
    if (!($0 in cache)) cache[$0] = partition_of($0)
    p = cache[$0]
    print >(prefix p)
    bytes += length($0) + 1
    sizes[p] += length($0) + 1
    if (sizes[p] > largest) largest = sizes[p]
  }
  END {
    for (p = 0; p < partitions; p++) letters = letters encode_size(sizes[p])
    printf "{\"bytes\": %.0f, \"sizes\": \"%s\"}", bytes, letters
  }' "$attempt/text" >"$REPORT"

# An index may run more than once. Each attempt replaces whole files with the same content.
mv "$attempt"/partition-* "$output"
rm -r "$attempt"
