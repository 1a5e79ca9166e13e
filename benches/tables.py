"""The tables that the benchmarks' files hold."""

import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Rng = np.random.Generator


def lineitem(path: Path, scale_factor: float) -> pa.Table:
    """TPC-H lineitem. The generator's own file, which arrow-rs writes, stays at `path`."""
    command = ["tpchgen-cli", "parquet", "-T", "lineitem", "-s", str(scale_factor), "--overwrite"]
    subprocess.run([*command, "-o", path.parent], check=True, capture_output=True)
    table = pq.read_table(path.with_name("lineitem.parquet").rename(path))
    plain = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in table.schema]
    return table.cast(pa.schema(plain))


def trips(rng: Rng, rows: int) -> pa.Table:
    """Taxi-style rows: timestamps, skewed codes, prices in cents, 4% nulls."""
    missing = rng.random(rows) < 0.04
    start = np.sort(rng.integers(0, 31 * 86_400, rows)) + rng.integers(0, 3_600, rows)
    start += 1_700_000_000
    miles = np.round(rng.lognormal(0.6, 0.9, rows), 2)
    fare = np.round(3 + 0.7 * np.round(miles * 5), 2)
    tip = np.round(fare * rng.choice([0, 0.15, 0.2, 0.25], rows), 2)
    end = start + (miles * 240).astype("int64")
    return pa.table(
        {
            "vendor": rng.choice(np.array([1, 2, 6], "int32"), rows, p=[0.25, 0.74, 0.01]),
            "pickup": pa.array(start * 10**6, pa.timestamp("us")),
            "dropoff": pa.array(end * 10**6, pa.timestamp("us")),
            "passengers": pa.array(np.minimum(rng.geometric(0.7, rows), 6), mask=missing),
            "miles": miles,
            "stored": pa.array(["N", "Y"]).take(
                pa.array((rng.random(rows) < 0.005).astype("int8"), mask=missing)
            ),
            "from_zone": (rng.zipf(1.3, rows) % 265).astype("int32"),
            "to_zone": (rng.zipf(1.3, rows) % 265).astype("int32"),
            "fare": fare,
            "tip": tip,
            "surcharge": pa.array(rng.choice([0, 2.5], rows, p=[0.1, 0.9]), mask=missing),
            "total": np.round(fare + tip + 4, 2),
        }
    )


def words(rng: Rng, count: int, width: int) -> pa.Array:
    return pa.array([rng.bytes(width).hex()[: rng.integers(2, 2 * width)] for _ in range(count)])


def categories(rng: Rng, rows: int) -> pa.Table:
    """Nullable strings with few distinct values, as in business-intelligence extracts."""
    columns = {}
    for distinct in (4, 50, 1_000, 20_000):
        for width in (6, 28):
            values = words(rng, distinct, width)
            codes = pa.array(rng.zipf(1.2, rows) % distinct, mask=rng.random(rows) < 0.1)
            columns[f"d{distinct}_w{width}"] = values.take(codes)
    return pa.table(columns)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)])


def text(rng: Rng, line_counts: np.ndarray) -> pa.Array:
    """Each row has consecutive lines of Python's standard library."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = [line for source in sources for line in source.read_text("utf-8").splitlines()]
    offsets = offsets_of(line_counts)
    starts = rng.integers(0, len(lines) - 105, len(line_counts))
    picks = (np.repeat(starts - offsets[:-1], line_counts) + np.arange(offsets[-1])) % len(lines)
    rows = pa.LargeListArray.from_arrays(offsets, pa.array(lines, pa.large_string()).take(picks))
    return pc.binary_join(rows, pa.scalar("\n", pa.large_string()))


def documents(rng: Rng, rows: int) -> pa.Table:
    """About 2 KB of text a row."""
    return pa.table({"id": np.arange(rows), "text": text(rng, rng.integers(5, 105, rows))})


def tokens(rng: Rng, rows: int) -> pa.Table:
    """Ragged lists of token ids, as language models are trained on."""
    offsets = offsets_of(rng.integers(16, 1_008, rows))
    ids = (rng.zipf(1.15, offsets[-1]) % 50_257).astype("int32")
    return pa.table({"ids": pa.ListArray.from_arrays(offsets.astype("int32"), ids)})


def embeddings(rng: Rng, rows: int) -> pa.Table:
    """Lists of 768 floats that do not compress."""
    values = rng.standard_normal(rows * 768, "float32")
    offsets = np.arange(rows + 1, dtype="int32") * 768
    return pa.table({"vector": pa.ListArray.from_arrays(offsets, values)})


def wide(rng: Rng, rows: int) -> pa.Table:
    """2,000 feature columns."""
    types = ("int32", "float64")
    columns = (rng.integers(0, 2 ** (1 + i % 20), rows).astype(types[i % 2]) for i in range(2_000))
    return pa.table({f"f{i}": column for i, column in enumerate(columns)})


def sparse(rng: Rng, rows: int) -> pa.Table:
    """Integers, floats and strings that are 99% null."""
    kinds = pa.array(np.arange(10**6)), pa.array(rng.random(10**6)), words(rng, 10_000, 12)
    columns = {}
    for number, values in enumerate(kinds * 4):
        codes = rng.integers(0, len(values), rows, "int32")
        columns[f"s{number}"] = values.take(pa.array(codes, mask=rng.random(rows) < 0.99))
    return pa.table(columns)


def outliers(rng: Rng, rows: int) -> pa.Table:
    """Single lines of text, and five rows with a fifth as many lines as there are rows."""
    line_counts = np.ones(rows, "int64")
    line_counts[rng.integers(0, rows, 5)] = rows // 5
    return pa.table({"text": text(rng, line_counts).cast(pa.string())})


def orders(rng: Rng, rows: int) -> pa.Table:
    """Lists of structs, with nulls and empty lists."""
    offsets = offsets_of(rng.integers(0, 9, rows))
    items = offsets[-1]
    fields = {
        "product": rng.integers(0, 10**6, items),
        "price": pa.array(np.round(rng.lognormal(3, 1, items), 2), mask=rng.random(items) < 0.05),
        "colour": words(rng, 200, 6).take(rng.integers(0, 200, items)),
    }
    structs = pa.StructArray.from_arrays(fields.values(), fields.keys())
    lists = pa.ListArray.from_arrays(offsets.astype("int32"), structs)
    return pa.table({"id": np.arange(rows), "items": lists})


def flags(rng: Rng, rows: int) -> pa.Table:
    """Booleans from balanced to rare, half of them with nulls."""

    def chance(one_in: int) -> np.ndarray:
        return np.asarray(rng.integers(0, one_in, rows, "uint16") == 0)

    columns = (pa.array(chance(2 << i // 2), mask=chance(10) if i % 2 else None) for i in range(16))
    return pa.table({f"b{i}": column for i, column in enumerate(columns)})
