"""A dataset of Parquet files for a PyTorch training loop."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.dlpack import from_dlpack

from . import _native
from ._backends import backend
from ._results import Column, Table
from ._sources import Paths, StorageOptions, names, open_dataset

__all__ = ["ParquetDataset"]

Batch = dict[str, Any]

_STATE_VERSION = 1
_NO_REPORT: "_native._Report" = (0, 0, [])
_NO_WORKERS = (
    "a ParquetDataset decodes and prefetches in the process that made it: iterate over it "
    "directly, or use DataLoader(dataset, batch_size=None, num_workers=0)"
)


@dataclass(frozen=True)
class _TorchAllocator:
    index: int

    def allocate(self, size: int, stream: int) -> int | None:
        try:
            return int(torch.cuda.caching_allocator_alloc(size, self.index, stream))
        except torch.cuda.OutOfMemoryError:
            return None

    def deallocate(self, address: int) -> None:
        torch.cuda.caching_allocator_delete(address)


def _backend(device: object, torch_allocator: bool) -> _native.Backend:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    place = torch.device(f"cuda:{device}" if isinstance(device, int) else str(device))
    if place.type != "cuda":
        return backend(place)
    index = torch.cuda.current_device() if place.index is None else place.index
    return backend(index, _TorchAllocator(index) if torch_allocator else None)


def _shard(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is not None and world_size is not None:
        return rank, world_size
    if rank is not None or world_size is not None:
        raise ValueError("give both rank and world_size, or neither")
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        # Every rank would get all rows.
        raise ValueError("call init_process_group first, or give rank and world_size")
    return 0, 1


class ParquetDataset(IterableDataset[Batch]):
    """Yields dicts of tensors with `batch_size` rows, equally many on every rank.

    Args:
        source: A file, folder or glob, by path or URL, or a list of those.
        columns: The columns to read. They hold numbers or booleans, or lists of those.
        host_columns: Those that come as Python lists, row for row. This needs pyarrow.
        fill: By column, the value for nulls and padding. Without it, those raise `ValueError`.
        lengths: By column, what lists are padded or cut to; by default the longest in the batch.
        masks: By column, the key of a further tensor that is false for nulls and padding.
        shuffle: Whether row groups, and the rows within each buffer, are shuffled.
        seed: The same on all ranks. With the epoch, it decides the order.
        buffer_rows: The rows that are shuffled together; by default those of about 128 MiB.
        prefetch: The buffers that are made ahead of the one in use.
        rank: With `world_size`; by default those of `torch.distributed`.
        remainder: The rows that do not make a batch for every rank are left out by "drop".
            With "pad", the epoch's first rows come again to fill their batches.
        device: "auto" and "cuda" mean PyTorch's current GPU.
        torch_allocator: Whether GPU memory comes from PyTorch's cache or from a pool of its own.
        filesystem: As for `read_parquet`, like `storage_options`.
    """

    def __init__(
        self,
        source: Paths,
        batch_size: int,
        *,
        columns: Iterable[str] | None = None,
        host_columns: Iterable[str] = (),
        fill: Mapping[str, float] | None = None,
        lengths: Mapping[str, int] | None = None,
        masks: Mapping[str, str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        buffer_rows: int | None = None,
        prefetch: int = 2,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["drop", "pad"] = "drop",
        device: object = "auto",
        torch_allocator: bool = False,
        filesystem: object = None,
        storage_options: StorageOptions = None,
    ) -> None:
        fill, lengths, self._masks = dict(fill or {}), dict(lengths or {}), dict(masks or {})
        rank, world_size = _shard(rank, world_size)
        dataset = open_dataset(
            source, _backend(device, torch_allocator), filesystem, storage_options
        )
        self._dataset = dataset.select(
            None if columns is None else names(columns), names(host_columns)
        )
        empty = Table(self._dataset.empty(), _NO_REPORT)
        self._names = empty.column_names
        keys = [*self._names, *self._masks.values()]
        if len(set(keys)) < len(keys):
            raise ValueError(f"the names of columns and masks must differ: {keys}")
        bits = {name: empty[name]._bits(value) for name, value in fill.items()}
        # These decide the order, with the files and the buffer's size.
        self._order: dict[str, object] = {
            "batch_size": batch_size,
            "seed": seed % 2**64 if shuffle else None,
            "world_size": world_size,
            "remainder": remainder,
        }
        self._options = self._order | {
            "rank": rank,
            "prefetch": prefetch,
            "padding": {
                name: (bits.get(name), lengths.get(name), name in self._masks)
                for name in fill | lengths | self._masks
            },
        }
        self._loader = self._dataset.loader(self._options | {"buffer_rows": buffer_rows})
        files = b"/".join(os.fsencode(path.name) for path in dataset.paths())
        self._order |= {"rows": self._loader.rows, "files": hashlib.sha256(files).hexdigest()}
        self._epoch = self._yielded = self._resume_at = 0

    def __len__(self) -> int:
        """The batches of each epoch, on each rank."""
        return self._loader.batches

    @property
    def epoch(self) -> int:
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next iteration. A loaded position in this epoch is kept."""
        if epoch != self._epoch:
            self._epoch, self._yielded, self._resume_at = epoch, 0, 0

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was yielded. It is the same for all ranks."""
        return self._order | {
            "version": _STATE_VERSION,
            "buffer_rows": self._loader.buffer_rows,
            "epoch": self._epoch,
            "batch": self._yielded,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration continue at that position, with that size of buffer."""
        for key, own in ({"version": _STATE_VERSION} | self._order).items():
            if state[key] != own:
                raise ValueError(f"the state has {key} {state[key]!r}, but this dataset {own!r}")
        self._loader = self._dataset.loader(self._options | {"buffer_rows": state["buffer_rows"]})
        self._epoch = state["epoch"]
        self._yielded = self._resume_at = state["batch"]

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise RuntimeError(_NO_WORKERS)
        epoch = self._loader.epoch(self._epoch, self._resume_at)
        self._yielded, self._resume_at = self._resume_at, 0
        return self._batches(epoch, self._yielded)

    def _batches(self, epoch: _native.Epoch, done: int) -> Iterator[Batch]:
        for count, columns in enumerate(iter(epoch.next, None), done + 1):
            batch: Batch = {}
            for name, column in zip(self._names, columns, strict=True):
                if isinstance(column, _native.Column):
                    batch[name] = Column(column, _NO_REPORT).to_pyarrow().to_pylist()
                    continue
                batch[name] = from_dlpack(column[0].dlpack(False, False))
                if column[1] is not None:
                    batch[self._masks[name]] = from_dlpack(column[1].dlpack(False, False))
            self._yielded = count
            yield batch

    def __reduce__(self) -> NoReturn:
        raise TypeError(_NO_WORKERS)
