#!/usr/bin/env bash
# run.sh LIBRARY_FOLDER DEVICE...: runs main.c under AddressSanitizer. Needs pyarrow, for Arrow's header.
set -euo pipefail
here=$(dirname "$0") library=$(realpath "$1") work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
include=$(python3 - "$work/file.parquet" <<'PYTHON'
import sys, pyarrow as pa, pyarrow.parquet as pq
ids = [row if row % 7 else None for row in range(10_000)]
cities = pa.array(["Oslo", "a city with a long name"] * 5_000, pa.string_view())
pq.write_table(pa.table({"id": ids, "unread": ids, "city": cities}), sys.argv[1])
print(pa.get_include())
PYTHON
)
cc -std=c11 -Wall -Wextra -Werror -g -fsanitize=address,undefined -I"$here/../include" -isystem "$include" \
  "$here/main.c" -L"$library" -lgpudecode_c -Wl,-rpath,"$library" -o "$work/main"
# CUDA maps memory where the sanitizer keeps a gap.
for device in "${@:2}"; do ASAN_OPTIONS=protect_shadow_gap=0 "$work/main" "$device" "$work/file.parquet"; done
