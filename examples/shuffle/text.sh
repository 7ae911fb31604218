#!/bin/sh
# Usage: text.sh PART...
#
# Prints those parts of a synthetic text, one word per line. As in a real one, a few words are common.
set -eu

for part; do
  awk -v part="$part" '
    function random_below(limit) {
      state = state * 48271 % 2147483647
      return state % limit
    }
    BEGIN {
      state = part + 1
      for (line = 0; line < 20000; line++)
        print (random_below(8) ? "w" random_below(1 + random_below(1 + random_below(2000))) : "the")
    }'
done
