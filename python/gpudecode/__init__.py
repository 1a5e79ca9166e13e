"""Parquet, Arrow IPC and encoded arrays into GPU memory."""

from ._backends import release_memory, set_limits
from ._native import CorruptDataError
from ._reading import BatchReader, decode, iter_batches, read_ipc, read_parquet
from ._results import Column, Table, Tensor

__all__ = [
    "BatchReader",
    "Column",
    "CorruptDataError",
    "Table",
    "Tensor",
    "decode",
    "iter_batches",
    "read_ipc",
    "read_parquet",
    "release_memory",
    "set_limits",
]
