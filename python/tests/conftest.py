"""The tests run on the CPU, or on the device that GPUDECODE_TEST_DEVICE names.

GPUDECODE_TEST_EXTRAS adds those that need more than pyarrow and Polars: any of torch, ray and s3.
"""

import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

DEVICE = os.environ.get("GPUDECODE_TEST_DEVICE", "cpu")
EXTRAS = os.environ.get("GPUDECODE_TEST_EXTRAS", "").split()
collect_ignore = [f"test_{extra}.py" for extra in ["torch", "ray", "s3"] if extra not in EXTRAS]
collect_ignore += ["test_gpu_consumers.py"] if DEVICE == "cpu" else []

# Ray then stays on loopback. It reads these when it is imported.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.fixture
def device():
    return DEVICE


@pytest.fixture
def table():
    rows = range(5000)
    return pa.table(
        {
            "x": pa.array(rows, pa.int64()),
            "gaps": [None if row % 5 == 0 else row / 2 for row in rows],
            "text": [f"row {row % 13}" for row in rows],
            "ids": pa.array(
                [list(range(row % 4)) for row in rows], pa.list_(pa.field("element", pa.int32()))
            ),
            "pairs": pa.array(
                [[row, -row] for row in rows], pa.list_(pa.field("element", pa.float32()))
            ),
            "flag": [row % 3 == 0 for row in rows],
        }
    )


@pytest.fixture
def path(table, tmp_path):
    pq.write_table(table, tmp_path / "table.parquet", row_group_size=700)
    return tmp_path / "table.parquet"


@pytest.fixture
def folder(table, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/_SUCCESS").touch()
    for part in range(5):
        path = tmp_path / f"data/{part}.parquet"
        pq.write_table(table.slice(part * 1000, 1000), path, row_group_size=300)
    return tmp_path / "data"
