"""What callers may name as the thing to read."""

import io
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from . import _native
from ._filesystems import files_of

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]
StorageOptions = Mapping[str, object] | None
Source = Path | bytes | bytearray | memoryview | IO[bytes]


def names(columns: Iterable[str]) -> list[str]:
    if isinstance(columns, str):
        raise TypeError(f"columns must be a list of names, such as [{columns!r}]")
    return list(columns)


def _local(path: Path) -> str:
    return os.path.expanduser(os.fsdecode(path))


def one_file(source: Any) -> object:
    """A path, bytes, or a file object that can seek."""
    if isinstance(source, str | os.PathLike):
        return _local(source)
    if isinstance(source, io.TextIOBase):
        raise TypeError("the file must be opened in binary mode")
    if not hasattr(source, "read"):
        return source if isinstance(source, bytes) else bytes(memoryview(source))
    return source if getattr(source, "seekable", lambda: False)() else bytes(source.read())


def names_many(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, list | tuple)
    try:
        return stat.S_ISDIR(os.stat(_local(source)).st_mode)
    except OSError:
        return True


def open_dataset(
    source: Any,
    backend: _native.Backend,
    filesystem: object,
    storage_options: StorageOptions,
    string_views: bool | None = None,
) -> _native.Dataset:
    paths = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError("a dataset or a shard is read from paths, not from bytes or file objects")
    if filesystem is None:
        options = [(name, str(value)) for name, value in (storage_options or {}).items()]
        return _native.Dataset(backend, list(map(_local, paths)), None, options, string_views)
    if storage_options:
        raise ValueError("storage_options are for URLs; a filesystem has its own")
    files = files_of(filesystem)
    paths = [files.normalize(os.fsdecode(path)) for path in paths]
    return _native.Dataset(backend, paths, files, [], string_views)
