"""The functions that read and decode."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, Literal

from . import _native
from ._backends import backend
from ._filters import Filters, alternatives
from ._results import Column, Report, Table, check_keywords

if TYPE_CHECKING:
    from typing_extensions import Self

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Dictionaries = Literal["stored", "decode", "preserve"]
OutOfRange = Literal["error", "zero"]
TimeUnit = Literal["s", "ms", "us", "ns"]


def _names(names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"columns must be a list of names, such as [{names!r}]")
    return list(names)


def _source(source: Any) -> object:
    """A path, bytes, or a file object that can seek."""
    if isinstance(source, str | os.PathLike):
        return os.path.expanduser(os.fsdecode(source))
    if isinstance(source, io.TextIOBase):
        raise TypeError("the file must be opened in binary mode")
    if not hasattr(source, "read"):
        return source if isinstance(source, bytes) else bytes(memoryview(source))
    return source if getattr(source, "seekable", lambda: False)() else bytes(source.read())


def _open(
    source: Source,
    format: str | None,
    columns: Iterable[str] | None,
    host_columns: Iterable[str],
    device: object,
    options: tuple[str, str, bool],
    filters: Filters | None = None,
    string_views: bool | None = None,
    int96_unit: TimeUnit | None = None,
) -> _native.Builder:
    builder = backend(device).open(_source(source), format, string_views)
    if filters is not None:
        builder = builder.filtered(alternatives(filters))
    if int96_unit is not None:
        builder = builder.with_int96_unit(int96_unit)
    return builder.configure(
        None if columns is None else _names(columns), _names(host_columns), options
    )


def read_parquet(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    device: object = "auto",
    dictionaries: Dictionaries = "stored",
    host_columns: Iterable[str] = (),
    filters: Filters | None = None,
    string_views: bool | None = None,
    coerce_int96_timestamp_unit: TimeUnit | None = None,
    fallback: bool = True,
) -> Table:
    """Read a Parquet file into one contiguous array per column.

    Args:
        source: A path, the file's bytes, or a binary file object.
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
    """
    options = (dictionaries, "error", fallback)
    for_parquet = (filters, string_views, coerce_int96_timestamp_unit)
    builder = _open(source, "parquet", columns, host_columns, device, options, *for_parquet)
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
    return Table(*_open(source, "ipc", columns, host_columns, device, options).read_all())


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
    source: Source,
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
) -> BatchReader:
    """Stream a Parquet or Arrow IPC file, with the options of `read_parquet` and `read_ipc`.

    Args:
        batch_size: The most rows in a batch; 1,048,576 by default. A batch is shorter where the
            row groups that were decoded together end.
    """
    options = (dictionaries, out_of_range, fallback)
    for_parquet = (filters, string_views, coerce_int96_timestamp_unit)
    builder = _open(source, None, columns, host_columns, device, options, *for_parquet)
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
