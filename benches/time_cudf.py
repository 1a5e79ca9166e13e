"""Times cuDF as `gpudecode bench` times this library, in milliseconds.

cuDF gets a memory pool, 16 I/O threads, and the best of three set-ups: one call, one call that may
decompress on the host, and four threads that share the row groups or a folder's files.
"""

import argparse
import io
import json
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy
import cupyx
import numpy as np
import pyarrow.parquet as pq
import pylibcudf as plc
import rmm
from rmm.pylibrmm.stream import Stream

SETUPS = [(1, "OFF"), (1, "HYBRID"), (4, "OFF")]


class Borrowed(io.BytesIO):
    """Hands cuDF, which takes host memory only as bytes or BytesIO, a pinned buffer uncopied."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def getbuffer(self) -> memoryview:
        return self.array.data


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        result = work()
        cupy.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - start)
        del result
    return 1e3 * statistics.median(times[1:])


def cudf_ms(source: object, row_groups: int, columns: list[str], setup: tuple[int, str]) -> float:
    threads, os.environ["LIBCUDF_HOST_DECOMPRESSION"] = setup
    shares = []
    for share in np.array_split(range(row_groups), min(threads, row_groups)):
        options = plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([source])).build()
        options.set_row_groups([share.tolist()])
        if columns:
            options.set_column_names(columns)
        shares.append((options, Stream()))
    with ThreadPoolExecutor(threads) as pool:
        return median_ms(lambda: list(pool.map(lambda s: plc.io.parquet.read_parquet(*s), shares)))


def cudf_folder_ms(folder: Path, setup: tuple[int, str]) -> float:
    threads, os.environ["LIBCUDF_HOST_DECOMPRESSION"] = setup
    shares = np.array_split(sorted(map(str, folder.iterdir())), threads)
    streams = [Stream() for _ in shares]

    def read(paths: np.ndarray, stream: Stream) -> object:
        builder = plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo(paths.tolist()))
        return plc.io.parquet.read_parquet(builder.build(), stream)

    with ThreadPoolExecutor(threads) as pool:
        return median_ms(lambda: list(pool.map(read, shares, streams)))


def measure(path: Path, columns: list[str]) -> dict[str, float]:
    if path.is_dir():
        return {"file": min(cudf_folder_ms(path, setup) for setup in SETUPS)}
    pinned = cupyx.empty_pinned(path.stat().st_size, np.uint8)
    with path.open("rb") as file:
        file.readinto(pinned)
    row_groups = pq.read_metadata(path).num_row_groups
    return {
        name: min(cudf_ms(source, row_groups, columns, setup) for setup in SETUPS)
        for name, source in [("file", str(path)), ("pinned", Borrowed(pinned))]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--columns", type=lambda names: names.split(","), default=[])
    parser.add_argument("--json", type=Path, required=True)
    args = parser.parse_args()
    os.environ.setdefault("KVIKIO_NTHREADS", "16")
    pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 32 << 30)
    rmm.mr.set_current_device_resource(pool)
    times = {}
    for path in args.files:
        times[path.name] = measure(path, args.columns)
        print(f"{path.name:32}", *(f"{k} {v:.2f}" for k, v in times[path.name].items()), flush=True)
        args.json.write_text(json.dumps(times, indent=1))


if __name__ == "__main__":
    main()
