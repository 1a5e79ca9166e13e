"""Times whole reads as `gpudecode bench` does from a file: read.py FILE..."""

import statistics
import sys
import time

import gpudecode


def time_ms(path: str) -> float:
    start = time.perf_counter()
    table = gpudecode.read_parquet(path, device="cuda", dictionaries="decode")
    elapsed = time.perf_counter() - start
    del table
    return elapsed * 1e3


for path in sys.argv[1:]:
    times = [time_ms(path) for _ in range(6)]
    print(f"{path} {statistics.median(times[1:]):.3f} ms")
