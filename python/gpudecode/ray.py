"""A source for Ray Data, whose tasks each decode a shard on their own GPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow
import ray.data
from ray.data.block import BlockMetadata

from ._reading import iter_batches
from ._results import Table
from ._sources import Paths

__all__ = ["read_parquet"]


def _blocks(
    source: Paths, function: Callable[[Table], object], options: dict[str, Any]
) -> Iterator[pyarrow.Table]:
    with iter_batches(source, **options) as reader:
        for batch in reader:
            result = function(batch)
            yield result.to_pyarrow() if isinstance(result, Table) else pyarrow.table(result)


class _Shards(ray.data.Datasource):
    def __init__(
        self, source: Paths, function: Callable[[Table], object], options: dict[str, Any]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._blocks, self._options = partial(_blocks, source, function), options

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: object, **__: object) -> list[Any]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        shards = ({"rank": rank, "world_size": parallelism} for rank in range(parallelism))
        return [
            ray.data.ReadTask(partial(self._blocks, self._options | shard), unknown)
            for shard in shards
        ]


def read_parquet(
    source: Paths,
    function: Callable[[Table], object],
    *,
    shards: int,
    num_gpus: float = 1,
    **options: Any,
) -> ray.data.Dataset:
    """A Ray dataset of what `function` makes of each batch, in the task that decoded it.

    Args:
        source: As for `gpudecode.read_parquet`. Each task finds the files anew.
        function: Takes a `Table` on the task's GPU. Returns one, or what `pyarrow.table` takes.
        shards: The number of tasks. Each reads all footers, and its own row groups.
        num_gpus: What each task asks of Ray. With 0, the CPU decodes.
        options: Those of `gpudecode.iter_batches`.
    """
    options = {"device": "cuda" if num_gpus else "cpu"} | options
    datasource = _Shards(source, function, options)
    dataset: ray.data.Dataset = ray.data.read_datasource(
        datasource, override_num_blocks=shards, num_gpus=num_gpus
    )
    return dataset
