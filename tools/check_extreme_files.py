#!/usr/bin/env python3
"""Check `gpudecode decode` on three files that pyarrow misreads or that decode to over 2 GB."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Batches = Iterator[pa.RecordBatch]

SPARK_MICROSECONDS = [
    1704141296123456,
    1704070800000000,
    253402225200000000,
    1735599600000000,
    None,
    9089380393200000000,
]


def int96(_: Path, batches: Batches) -> bool:
    values: list[int | None] = pa.Table.from_batches(batches)[0].cast(pa.int64()).to_pylist()
    return values == SPARK_MICROSECONDS


def string_map(_: Path, batches: Batches) -> bool:
    rows = [
        (len(row), pc.count_substring(row.keys, "a").to_pylist(), row.items.to_pylist())
        for row in (batch[0] for batch in batches)
    ]
    return rows == 2 * [(1, [2**30], [1])]


def long_strings(path: Path, batches: Batches) -> bool:
    expected = pq.read_table(path, read_dictionary=["a"])[0].combine_chunks()
    entries, codes = expected.dictionary.to_pylist(), iter(expected.indices.to_pylist())
    equal = [[value.as_py() == entries[next(codes)] for value in batch[0]] for batch in batches]
    return len(equal) > 1 and all(map(all, equal)) and next(codes, None) is None


CHECKS: dict[str, tuple[Callable[[Path, Batches], bool], list[str]]] = {
    "int96_from_spark.parquet": (int96, ["--int96-unit", "us"]),
    "large_string_map.brotli.parquet": (string_map, []),
    "strings_over_2gib.parquet": (long_strings, []),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path, help="holds the files, at any depth")
    parser.add_argument("device")
    args = parser.parse_args()
    for name, (check, flags) in CHECKS.items():
        path = next(args.folder.rglob(name))
        with tempfile.TemporaryDirectory() as work:
            output, report = Path(work, "output"), Path(work, "report")
            options = ["--device", args.device, "--route", "gpu", "-o", output, "--report", report]
            subprocess.run([args.binary, "decode", path, *flags, *options], check=True)
            route = json.loads(report.read_text())["columns"][0]["route"]
            with pa.memory_map(str(output)) as stream:
                is_right = check(path, iter(pa.ipc.open_stream(stream)))
        if not is_right or (route == "cpu") != (args.device == "cpu"):
            raise SystemExit(f"{name}: wrong values or route")


if __name__ == "__main__":
    main()
