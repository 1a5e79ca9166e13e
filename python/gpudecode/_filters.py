"""pyarrow's `filters=`, in the form that the native half takes."""

import datetime
import decimal
import uuid
from collections.abc import Sequence
from typing import Any

from . import _native

Filter = tuple[str, str, Any]
Filters = Sequence[Filter] | Sequence[Sequence[Filter]]

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


def _nanoseconds(span: datetime.timedelta) -> int:
    whole = (span.days * 86_400 + span.seconds) * 10**9 + span.microseconds * 1000
    # pandas has more digits.
    return whole + int(getattr(span, "nanoseconds", 0))


def _literal(value: Any) -> "_native._Literal":
    match value:
        case None:
            return ("null", None)
        case bool():
            return ("boolean", value)
        case float():
            return ("float", value)
        case int() | decimal.Decimal():
            sign, digits, exponent = decimal.Decimal(value).as_tuple()
            if not isinstance(exponent, int):
                return ("float", float(value))
            return ("decimal", ("-" * sign + "".join(map(str, digits)), exponent))
        case str():
            return ("bytes", value.encode())
        case bytes() | bytearray():
            return ("bytes", bytes(value))
        case uuid.UUID():
            return ("bytes", value.bytes)
        case datetime.datetime() if value.utcoffset() is not None:
            return ("instant", _nanoseconds(value - _EPOCH))
        case datetime.datetime():
            return ("local", _nanoseconds(value - _EPOCH.replace(tzinfo=None)))
        case datetime.date():
            return ("local", _nanoseconds(value - _EPOCH.date()))
        case datetime.time() if value.tzinfo is None:
            return ("time", _literal(datetime.datetime.combine(_EPOCH.date(), value))[1])
        case datetime.timedelta():
            return ("duration", _nanoseconds(value))
    if hasattr(value, "as_py"):
        return _literal(value.as_py())
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        # NumPy gives nanoseconds as a bare integer.
        kinds = {"datetime64[ns]": "local", "timedelta64[ns]": "duration"}
        kind, item = kinds.get(str(value.dtype)), value.item()
        if type(item) is not type(value):
            return (kind, item) if kind and item is not None else _literal(item)
    raise TypeError(f"a filter cannot compare with {type(value).__name__}")


def _test(test: Filter) -> "_native._Test":
    column, operator, value = test
    if operator not in ("in", "not in"):
        return column, operator, [_literal(value)]
    if isinstance(value, str | bytes):
        raise TypeError(f"{operator!r} needs a collection of values, such as [{value!r}]")
    return column, operator, [_literal(each) for each in value]


def alternatives(filters: Any) -> "list[list[_native._Test]]":
    """Lists of tests, of which a row must pass all in any one list."""
    if not isinstance(filters, Sequence) or isinstance(filters, str):
        raise TypeError("filters must be a list of (column, operator, value), or of such lists")
    if not filters or not all(filters) or isinstance(filters[0], str):
        raise ValueError("filters must look like [('a', '>', 1)], and have no empty list")
    nested = [filters] if isinstance(filters[0][0], str) else filters
    return [[_test(test) for test in tests] for tests in nested]
