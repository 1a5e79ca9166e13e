"""Times a read from S3 against a plain parallel download of the object: time_store.py BUCKET/KEY

Both take the endpoint and credentials from the variables that start with AWS_.
"""

import os
import statistics
import sys
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gpudecode
from pyarrow.fs import S3FileSystem

THREADS, PART_BYTES = 16, 8 << 20


def median_ms(work: Callable[[], object]) -> float:
    return 1e3 * statistics.median(timeit.repeat(work, repeat=6, number=1)[1:])


# pyarrow does not read this variable by itself.
store = S3FileSystem(endpoint_override=os.environ.get("AWS_ENDPOINT_URL"))
with store.open_input_file(sys.argv[1]) as file, ThreadPoolExecutor(THREADS) as pool:
    starts = range(0, file.size(), PART_BYTES)
    plain = median_ms(lambda: list(pool.map(partial(file.read_at, PART_BYTES), starts)))
ours = median_ms(lambda: gpudecode.read_parquet(f"s3://{sys.argv[1]}"))
print(f"download {plain:.0f} ms, read {ours:.0f} ms, {ours / plain:.2f}x")
