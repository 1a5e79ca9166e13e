import datetime as dt
import io
from decimal import Decimal

import gpudecode
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

START = dt.datetime(2020, 1, 1, tzinfo=dt.timezone.utc)
LOCAL = START.replace(tzinfo=None)
HOUR = dt.timedelta(hours=1)


@pytest.fixture
def typed(table, tmp_path):
    rows = range(len(table))
    more = {
        "price": pa.array([Decimal(row) / 100 for row in rows], pa.decimal128(9, 2)),
        "day": [START.date() + 24 * HOUR * (row // 10) for row in rows],
        "local": pa.array([LOCAL + row * HOUR for row in rows], pa.timestamp("ns")),
        "instant": pa.array([START + row * HOUR for row in rows], pa.timestamp("ms", "Asia/Tokyo")),
        "time": [dt.time(row % 24) for row in rows],
        "span": [HOUR * (row - 9) for row in rows],
        "blob": [bytes([row % 256]) for row in rows],
    }
    table = pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **more})
    pq.write_table(table, tmp_path / "typed.parquet", row_group_size=700, write_page_index=True)
    return tmp_path / "typed.parquet"


@pytest.mark.parametrize(
    "filters",
    [
        [("x", ">=", 1000), ("x", "<", 1500.5), ("flag", "=", True)],
        [[("x", "==", np.int16(7))], [("text", "in", {"row 1", "row 12"}), ("x", ">", 4900)]],
        [("gaps", "!=", 0.5)],
        [("gaps", "in", [None, 1.5])],
        [("gaps", "not in", np.array([0.5, 1.0]))],
        [("price", "<=", Decimal("0.075"))],
        [("day", ">", dt.date(2021, 5, 1))],
        [("local", "<", LOCAL + 5.5 * HOUR)],
        [("local", "<", np.datetime64("2020-01-02", "ns"))],
        [("instant", "=", pa.scalar(START + 3 * HOUR, pa.timestamp("ms", "Asia/Tokyo")))],
        [("time", ">", dt.time(22, 30))],
        [("span", "<", -HOUR)],
        [("blob", ">", b"\xf0")],
    ],
)
def test_filters_keep_the_rows_that_pyarrow_keeps(typed, device, filters):
    columns = ["ids", "x"]
    expected = pq.read_table(typed, columns=columns, filters=filters)
    ours = gpudecode.read_parquet(typed, columns=columns, filters=filters, device=device)
    assert 0 < len(expected) < 5000 and ours.to_pyarrow().equals(expected)
    batches = gpudecode.iter_batches(typed, 900, columns=columns, filters=filters, device=device)
    assert pa.concat_tables(batch.to_pyarrow() for batch in batches).equals(expected)


def test_a_filter_that_keeps_nothing_keeps_the_schema(path, table, device):
    ours = gpudecode.read_parquet(path, filters=[("x", "<", 0)], device=device)
    assert ours.to_pyarrow().equals(table.slice(0, 0))


@pytest.mark.parametrize(
    ("filters", "error", "text"),
    [
        ([], ValueError, "look like"),
        (("x", "=", 1), ValueError, "look like"),
        ([("x", "~", 1)], ValueError, "operator"),
        ([("y", "=", 1)], ValueError, "no column"),
        ([("x", "=", "one")], ValueError, "cannot be compared"),
        ([("x", "=", object())], TypeError, "object"),
        ([("text", "in", "row 1")], TypeError, "collection"),
        (pc.field("x") > 1, TypeError, "list of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_filters_that_make_no_sense(path, device, filters, error, text):
    with pytest.raises(error, match=text):
        gpudecode.read_parquet(path, filters=filters, device=device)


class Counting(io.BytesIO):
    count = 0

    def read(self, size=-1):
        self.count += size
        return super().read(size)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_statistics_in_page_headers_skip_pages(device, version):
    rows = np.arange(200_000)
    table = pa.table(
        {
            "n": pa.array(rows, mask=(rows // 30_000 == 1) | (rows == 150_000)),
            "f": np.where(rows == 70_000, np.nan, rows - 1e5),
            "s": [f"é{row:06}" for row in rows],
        }
    )
    file = io.BytesIO()
    options = {"write_page_index": False, "use_dictionary": False, "max_rows_per_page": 5000}
    pq.write_table(table, file, data_page_version=version, **options)
    for filters in [
        [("n", ">=", 99_999), ("n", "<=", 110_000)],
        [("n", "in", [None, 7])],
        [("f", "in", [float("nan"), 5.0])],
        [[("s", ">", "é199000")], [("f", "=", -0.0)]],
    ]:
        source = Counting(file.getvalue())
        ours = gpudecode.read_parquet(source, filters=filters, device=device).to_pyarrow()
        assert ours["s"] == table.filter(pq.filters_to_expression(filters))["s"]
        # Any page may hide a NaN.
        assert source.count < file.tell() / 3 or filters[0][0] == "f"
