"""Times a new process's first read, and streams a file for its peak memory: process.py FILE"""

import ctypes
import resource
import statistics
import sys
import time

import gpudecode

cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0


def free_bytes() -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    return free.value


def stream_ms() -> float:
    start = time.perf_counter()
    for _ in gpudecode.iter_batches(sys.argv[1], device="cuda"):
        pass
    return 1e3 * (time.perf_counter() - start)


before, first = free_bytes(), stream_ms()
later = statistics.median(stream_ms() for _ in range(5))
# Pools keep what they have taken.
on_gpu, on_host = before - free_bytes(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
print(
    f"first {first:.1f} ms, later {later:.1f} ms; GPU {on_gpu >> 20} MiB, host {on_host >> 20} MiB"
)
