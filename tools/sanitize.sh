#!/usr/bin/env bash
# Runs the kernels' tests on a GPU under each of compute-sanitizer's tools: sanitize.sh [TEST_BINARY]
set -euo pipefail
build() { cargo test --test suite --no-run 2>&1 | tee /dev/stderr | grep -o '[^(]*/suite-[0-9a-f]*'; }
export GPUDECODE_TEST_DEVICE=cuda GPUDECODE_STRIDE=${GPUDECODE_STRIDE:-19} suite=${1:-$(build)}

check() {
  local start=$SECONDS output
  output=$(compute-sanitizer --tool "$1" --error-exitcode 1 "$suite" --test-threads 1 "$2" 2>&1) ||
    { echo "$1, $2: FAILED" && tail -n 60 <<<"$output" && return 1; }
  echo "$1, $2: clean, $(grep -o '[0-9]* passed' <<<"$output") in $((SECONDS - start)) s"
}
export -f check
# The codecs' tests take longest, so they go first and each gets a process. The skipped one has no kernels.
mapfile -t filters < <("$suite" --list codecs:: --skip the_start_of_a_stream | sed -n 's/: test$//p')
filters+=({arrays,snappy,lz4,properties,nested,encodings,strings,dictionaries,runs,types,selection,ipc,tensors,loader}::)
for tool in racecheck initcheck memcheck synccheck; do printf "$tool %s\n" "${filters[@]}"; done |
  xargs -P "$(nproc)" -L 1 bash -c 'check "$0" "$1"'
