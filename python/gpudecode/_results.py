"""Tables, columns and tensors, and the protocols by which other libraries take them."""

import operator
import struct
from typing import TYPE_CHECKING, Any, TypedDict

from . import _native

if TYPE_CHECKING:
    import pyarrow
    from typing_extensions import Self

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class ColumnReport(TypedDict):
    name: str
    route: str
    decompress: str
    reason: str | None


class Report(TypedDict):
    rows: int
    out_of_range_codes: int
    columns: list[ColumnReport]


def check_keywords(keywords: dict[str, object]) -> None:
    if unknown := [name for name, value in keywords.items() if value is not None]:
        raise NotImplementedError(f"unknown keywords: {', '.join(unknown)}")


def _inert(text: str) -> str:
    """Text from a file must not steer a terminal."""
    return text if text.isprintable() else repr(text)


class Tensor:
    """Dense values for `torch.from_dlpack`, `cupy.asarray` and the like, which share its memory."""

    def __init__(self, native: _native.Tensor) -> None:
        self._native = native

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    @property
    def device(self) -> str:
        return "cpu" if self._native.ordinal is None else f"cuda:{self._native.ordinal}"

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack_device(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # All work on a result has finished, so the consumer's stream has nothing to wait for.
        target, native = tuple(dl_device or self.__dlpack_device__()), self._native
        if copy or target != self.__dlpack_device__():
            if copy is False or target[0] != _DLPACK_CPU:
                raise BufferError(
                    f"a tensor on {self.device} can be shared there, or copied to the CPU"
                )
            native = native.copy_to_host()
        return native.dlpack(
            max_version is not None and max_version[0] >= 1, native is not self._native
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._native.ordinal is None:
            raise AttributeError("the tensor is not on a GPU")
        data = (self._native.lend() if all(self.shape) else 0, False)
        return {"version": 3, "shape": self.shape, "typestr": self._native.typestr, "data": data}

    def __repr__(self) -> str:
        return f"gpudecode.Tensor({self._native.typestr}, shape={self.shape}, device={self.device})"


def _dlpack_device(device: str) -> tuple[int, int]:
    return (
        (_DLPACK_CPU, 0) if device == "cpu" else (_DLPACK_CUDA, int(device.removeprefix("cuda:")))
    )


class _Result:
    """Arrow arrays of one type. There are several only where one could not span all rows."""

    def __init__(self, native: _native.Column, report: "_native._Report") -> None:
        self._native, self._report = native, report

    def __len__(self) -> int:
        return len(self._native)

    @property
    def device(self) -> str:
        """ "cpu" or "cuda:N"."""
        return self._native.device

    @property
    def report(self) -> Report:
        """Which way each column took in the call that made this, and why."""
        rows, out_of_range_codes, columns = self._report
        return Report(
            rows=rows,
            out_of_range_codes=out_of_range_codes,
            columns=[
                ColumnReport(name=n, route=r, decompress=d, reason=why) for n, r, d, why in columns
            ],
        )

    @property
    def chunks(self) -> "list[Self]":
        """The contiguous parts."""
        return [type(self)(chunk, self._report) for chunk in self._native.chunks()]

    def slice(self, offset: int = 0, length: int | None = None) -> "Self":
        """Some rows, without a copy."""
        return type(self)(
            self._native.slice(offset, len(self) if length is None else length), self._report
        )

    def __arrow_c_schema__(self) -> object:
        return self._native.schema()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._native.schema(), self._native.array(False)

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **kwargs: object
    ) -> tuple[object, object]:
        check_keywords(kwargs)
        return self._native.schema(), self._native.array(True)


class _OnHost:
    """pyarrow prefers the device protocols, and cannot read a GPU's memory."""

    def __init__(self, result: _Result) -> None:
        self.__arrow_c_array__ = result.__arrow_c_array__


class Column(_Result):
    """One column. If it has numbers or booleans, or lists of one length of them, and no nulls, it
    is also a tensor."""

    @property
    def name(self) -> str:
        return self._native.name

    @property
    def type(self) -> str:
        """The Arrow type, as text."""
        return self._native.type

    @property
    def null_count(self) -> int:
        return self._native.null_count()

    @property
    def offsets(self) -> Tensor:
        """Where each list or string starts in `values`, and where the last ends."""
        return Tensor(self._native.offsets())

    @property
    def values(self) -> "Column":
        """The items of lists, the bytes of strings, or the entries of a dictionary."""
        return Column(self._native.values(), self._report)

    def to_tensor(self, *, fill: float | None = None, length: int | None = None) -> Tensor:
        """The values, with two dimensions for lists. Times and dates come as integers.

        Args:
            fill: The value for nulls and padding. Without it, those raise `ValueError`.
            length: Lists are padded or cut to this; by default to the longest.
        """
        return Tensor(self._native.tensor(length, None if fill is None else self._bits(fill)))

    def to_masked_tensor(
        self, *, fill: float = 0, length: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """`to_tensor` and `mask`."""
        return self.to_tensor(fill=fill, length=length), self.mask(length=length)

    def mask(self, *, length: int | None = None) -> Tensor:
        """Booleans in the shape of `to_tensor`: false for nulls and padding."""
        return Tensor(self._native.mask(length))

    def _bits(self, value: Any) -> int:
        typestr = self._native.typestr()
        kind, size = typestr[1], int(typestr[2])
        try:
            if kind == "f":
                return int.from_bytes(struct.pack("<" + "efd"[size // 4], value), "little")
            number = operator.index(value)
            packed = number.to_bytes(size, "little", signed=kind == "i")
            if kind != "b" or number < 2:
                return int.from_bytes(packed, "little")
        except (OverflowError, TypeError, struct.error):
            pass
        raise ValueError(f"the fill value {value!r} does not fit a column of {self.type}")

    def to_pyarrow(self) -> "pyarrow.ChunkedArray":
        """A copy in host memory."""
        import pyarrow

        return pyarrow.chunked_array([pyarrow.array(_OnHost(chunk)) for chunk in self.chunks])

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack_device(self.device)

    def __dlpack__(self, **options: Any) -> Any:
        return self.to_tensor().__dlpack__(**options)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self.device == "cpu":
            raise AttributeError("the column is not on a GPU")
        # The consumer keeps only the column alive.
        if "_tensor" not in vars(self):
            try:
                self._tensor = self.to_tensor()
            except ValueError as error:
                raise AttributeError(error) from None
        return self._tensor.__cuda_array_interface__

    def __repr__(self) -> str:
        return f"gpudecode.Column({self.name!r}: {_inert(self.type)}, {len(self):,} rows on {self.device})"


class Table(_Result):
    """Columns of equal length."""

    @property
    def num_rows(self) -> int:
        return len(self)

    @property
    def num_columns(self) -> int:
        return len(self.column_names)

    @property
    def column_names(self) -> list[str]:
        return self._native.field_names()

    @property
    def columns(self) -> list[Column]:
        return [
            Column(self._native.field(index), self._report) for index in range(self.num_columns)
        ]

    @property
    def schema(self) -> "pyarrow.Schema":
        import pyarrow

        return pyarrow.schema(self)

    def column(self, key: int | str) -> Column:
        """The column with this index or name."""
        names = self.column_names
        if isinstance(key, str) and names.count(key) != 1:
            raise KeyError(f"the table has {names.count(key)} columns named {key!r}")
        index = names.index(key) if isinstance(key, str) else range(len(names))[key]
        return Column(self._native.field(index), self._report)

    __getitem__ = column

    def __contains__(self, name: str) -> bool:
        return name in self.column_names

    def to_pyarrow(self) -> "pyarrow.Table":
        """A copy in host memory."""
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(self).read_all()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.stream(False)

    def __arrow_c_device_stream__(
        self, requested_schema: object = None, **kwargs: object
    ) -> object:
        check_keywords(kwargs)
        return self._native.stream(True)

    def _describe(self, title: str) -> str:
        lines = [f"gpudecode.{title} on {self.device}"]
        reports = {column["name"]: column for column in self.report["columns"]}
        for column in self.columns:
            line, report = f"{column.name}: {column.type}", reports.get(column.name)
            if report and report["reason"] and self.device != "cpu":
                step = "decoded" if report["route"] == "cpu" else "decompressed"
                line += f" ({step} on the CPU: {report['reason']})"
            lines.append(_inert(line))
        return "\n  ".join(lines)

    def __repr__(self) -> str:
        return self._describe(f"Table of {len(self):,} rows")
