"""The functions that read and decode."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._backends import backend
from ._filters import Filters, alternatives
from ._results import Column, Report, Table, check_keywords
from ._sources import Paths, Source, StorageOptions, names, names_many, one_file, open_dataset

if TYPE_CHECKING:
    from typing_extensions import Self

Dictionaries = Literal["stored", "decode", "preserve"]
OutOfRange = Literal["error", "zero"]
TimeUnit = Literal["s", "ms", "us", "ns"]


def _configured(
    builder: _native.Builder,
    columns: Iterable[str] | None,
    host_columns: Iterable[str],
    options: tuple[str, str, bool],
    filters: Filters | None = None,
    int96_unit: TimeUnit | None = None,
) -> _native.Builder:
    if filters is not None:
        builder = builder.filtered(alternatives(filters))
    if int96_unit is not None:
        builder = builder.with_int96_unit(int96_unit)
    return builder.configure(
        None if columns is None else names(columns), names(host_columns), options
    )


def _open(
    source: Source | Paths,
    format: str | None,
    device: object,
    string_views: bool | None,
    filesystem: object,
    storage_options: StorageOptions,
    shard: tuple[int, int],
) -> _native.Builder:
    if filesystem is None and shard == (0, 1) and not names_many(source):
        return backend(device).open(one_file(source), format, string_views)
    return open_dataset(source, backend(device), filesystem, storage_options, string_views).shard(
        *shard
    )


def read_parquet(
    source: Source | Paths,
    *,
    columns: Iterable[str] | None = None,
    device: object = "auto",
    dictionaries: Dictionaries = "stored",
    host_columns: Iterable[str] = (),
    filters: Filters | None = None,
    string_views: bool | None = None,
    coerce_int96_timestamp_unit: TimeUnit | None = None,
    fallback: bool = True,
    filesystem: object = None,
    storage_options: StorageOptions = None,
    rank: int = 0,
    world_size: int = 1,
) -> Table:
    """Read a Parquet file or dataset into one contiguous array per column.

    Args:
        source: A file, folder or glob, by path or URL; a list of those; a file's bytes; or a binary
            file object.
        columns: The top-level columns to read, in this order.
        device: "auto" (a GPU if there is one), "cpu", "cuda", "cuda:N", N, or a `torch.device`.
        dictionaries: "stored" gives dictionary arrays where the file's Arrow schema has them,
            "decode" nowhere, and "preserve" also for all dictionary-encoded strings.
        host_columns: Columns that stay in host memory, row for row with the others.
        filters: As in pyarrow: a list of (column, operator, value) that must all hold, or a list of
            such lists of which one must. The operators are =, ==, !=, <, <=, >, >=, in and not in.
        string_views: Whether strings and binary values are views or have offsets. By default they
            are as the file's schema says.
        coerce_int96_timestamp_unit: The unit of INT96 timestamps; nanoseconds by default.
        fallback: If false, work that needs the CPU raises `RuntimeError`.
        filesystem: The fsspec or pyarrow file system that the paths are in.
        storage_options: For URLs, options of the `object_store` crate, such as "aws_region".
        rank: Which of `world_size` disjoint, balanced sets of row groups is read.
    """
    options = (dictionaries, "error", fallback)
    builder = _open(
        source, "parquet", device, string_views, filesystem, storage_options, (rank, world_size)
    )
    builder = _configured(
        builder, columns, host_columns, options, filters, coerce_int96_timestamp_unit
    )
    return Table(*builder.read_all())


def read_ipc(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    device: object = "auto",
    dictionaries: Dictionaries = "stored",
    host_columns: Iterable[str] = (),
    out_of_range: OutOfRange = "error",
    fallback: bool = True,
) -> Table:
    """Read an Arrow IPC file (Feather) or stream, with the options of `read_parquet`.

    Args:
        out_of_range: Whether a dictionary code without an entry is an error, or reads as zero.
    """
    options = (dictionaries, out_of_range, fallback)
    builder = backend(device).open(one_file(source), "ipc", None)
    return Table(*_configured(builder, columns, host_columns, options).read_all())


class BatchReader(Iterator[Table]):
    """A file's rows as tables of one schema. It reads ahead until it is closed or dropped."""

    def __init__(self, reader: _native.Reader) -> None:
        self._reader = reader

    def __next__(self) -> Table:
        batch = self._reader.next()
        if batch is None:
            raise StopIteration
        return Table(batch, self._reader.report())

    @property
    def report(self) -> Report:
        """What has happened so far."""
        return Table(self._reader.empty(), self._reader.report()).report

    def close(self) -> None:
        """Stop reading. Batches stay valid."""
        self._reader.close()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __arrow_c_schema__(self) -> object:
        return self._reader.empty().schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._reader.stream(False)

    def __arrow_c_device_stream__(
        self, requested_schema: object = None, **kwargs: object
    ) -> object:
        check_keywords(kwargs)
        return self._reader.stream(True)

    def __repr__(self) -> str:
        return Table(self._reader.empty(), self._reader.report())._describe("BatchReader")


def iter_batches(
    source: Source | Paths,
    batch_size: int | None = None,
    *,
    columns: Iterable[str] | None = None,
    device: object = "auto",
    dictionaries: Dictionaries = "stored",
    host_columns: Iterable[str] = (),
    filters: Filters | None = None,
    string_views: bool | None = None,
    coerce_int96_timestamp_unit: TimeUnit | None = None,
    out_of_range: OutOfRange = "error",
    fallback: bool = True,
    filesystem: object = None,
    storage_options: StorageOptions = None,
    rank: int = 0,
    world_size: int = 1,
) -> BatchReader:
    """Stream what `read_parquet` or `read_ipc` would read, with their options.

    Args:
        batch_size: The most rows in a batch; 1,048,576 by default. A batch is shorter where the
            row groups that were decoded together end.
    """
    options = (dictionaries, out_of_range, fallback)
    builder = _open(
        source, None, device, string_views, filesystem, storage_options, (rank, world_size)
    )
    builder = _configured(
        builder, columns, host_columns, options, filters, coerce_int96_timestamp_unit
    )
    return BatchReader(builder.reader(batch_size))


def decode(
    array: Any,
    *,
    device: object = "auto",
    dictionaries: Dictionaries = "decode",
    out_of_range: OutOfRange = "zero",
    fallback: bool = True,
) -> Column | Table:
    """Expand dictionaries and runs on the device, after they have crossed the link encoded.

    Args:
        array: Anything with the Arrow PyCapsule protocols, on the host or on a GPU. One that has
            `columns` or `read_all`, as tables, batches and readers do, gives a `Table`.
    """
    export = getattr(array, "__arrow_c_device_array__", None) or getattr(
        array, "__arrow_c_array__", None
    )
    if isinstance(array, Column | Table):
        schema = array.__arrow_c_schema__()
        arrays = [chunk.array(True) for chunk in array._native.chunks()]
    elif export:
        schema, *arrays = export()
    elif hasattr(array, "__arrow_c_stream__"):
        schema, arrays = _native.split_stream(array.__arrow_c_stream__())
    else:
        raise TypeError(f"{type(array).__name__} has none of the Arrow PyCapsule protocols")
    is_table = (
        hasattr(type(array), "columns")
        or hasattr(array, "read_all")
        or isinstance(array, BatchReader)
    )
    decoded = backend(device).decode(
        schema, arrays, (dictionaries, out_of_range, fallback), is_table
    )
    return Table(*decoded) if is_table else Column(*decoded)
