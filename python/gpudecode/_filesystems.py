"""fsspec's and pyarrow's file systems, as the native half lists and reads them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

_REQUESTS = 32


class Files(ABC):
    def __init__(self, filesystem: Any) -> None:
        self._filesystem, self._requests = filesystem, ThreadPoolExecutor(_REQUESTS)

    @abstractmethod
    def normalize(self, path: str) -> str:
        """The path as `find` spells it."""

    @abstractmethod
    def find(self, path: str) -> list[tuple[str, int]]:
        """The path and size of the file there, or of all below it."""

    @abstractmethod
    def _read(self, path: str, span: tuple[int, int]) -> bytes: ...

    def fetch(self, path: str, spans: list[tuple[int, int]]) -> Iterator[bytes]:
        return self._requests.map(partial(self._read, path), spans)


class _Fsspec(Files):
    def normalize(self, path: str) -> str:
        return str(self._filesystem._strip_protocol(path))

    def find(self, path: str) -> list[tuple[str, int]]:
        found = self._filesystem.find(path, detail=True)
        # The details of a file that is named itself are empty.
        return [
            (name, (info or self._filesystem.info(name))["size"]) for name, info in found.items()
        ]

    def _read(self, path: str, span: tuple[int, int]) -> bytes:
        return bytes(self._filesystem.cat_file(path, start=span[0], end=span[1]))


class _Pyarrow(Files):
    def normalize(self, path: str) -> str:
        return str(self._filesystem.normalize_path(path))

    def find(self, path: str) -> list[tuple[str, int]]:
        from pyarrow.fs import FileSelector

        found = [self._filesystem.get_file_info(path)]
        if not found[0].is_file:
            below = FileSelector(path, allow_not_found=True, recursive=True)
            found = self._filesystem.get_file_info(below)
        return [(info.path, info.size) for info in found if info.is_file]

    def _read(self, path: str, span: tuple[int, int]) -> bytes:
        with self._filesystem.open_input_file(path) as file:
            return bytes(file.read_at(span[1] - span[0], span[0]))


def files_of(filesystem: object) -> Files:
    if hasattr(filesystem, "cat_file"):
        return _Fsspec(filesystem)
    if hasattr(filesystem, "open_input_file"):
        return _Pyarrow(filesystem)
    raise TypeError(f"{type(filesystem).__name__} is no file system of fsspec or pyarrow")
