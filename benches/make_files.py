"""Writes a set of benchmark files, with their writer's defaults unless the name says otherwise."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tables
from pyarrow import feather

Table = Callable[[], pa.Table]
Writer = Callable[[pa.Table, Path], object]
Files = dict[str, tuple[Table, Writer]]
Maker = Callable[[Callable[[tables.Rng, int], pa.Table], int], Table]


def parquet(**options: Any) -> Writer:
    return partial(pq.write_table, **options)


def ipc(compression: str) -> Writer:
    return partial(feather.write_feather, compression=compression)


def by_duckdb(table: pa.Table, path: Path) -> None:
    import duckdb

    duckdb.connect().from_arrow(table).write_parquet(str(path))


def by_polars(table: pa.Table, path: Path) -> None:
    import polars

    polars.DataFrame(table).write_parquet(path)


def shards(count: int, **options: Any) -> Writer:
    def write(table: pa.Table, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        rows = -(-len(table) // count)
        with ThreadPoolExecutor() as pool:
            parts = (table.slice(number * rows, rows) for number in range(count))
            paths = (folder / f"{number:04}.parquet" for number in range(count))
            list(pool.map(parquet(**options), parts, paths))

    return write


def without_dictionaries(table: pa.Table, path: Path) -> None:
    by_type = {"str": "DELTA_BYTE_ARRAY", "dec": "BYTE_STREAM_SPLIT"}
    encodings = {f.name: by_type.get(str(f.type)[:3], "DELTA_BINARY_PACKED") for f in table.schema}
    options = {"data_page_version": "2.0", "use_dictionary": False, "column_encoding": encodings}
    pq.write_table(table, path, **options)


def corpus(lineitem: Table, made: Maker, scale: float) -> Files:
    trips, documents = made(tables.trips, 20_000_000), made(tables.documents, 500_000)
    return {
        "lineitem-snappy.parquet": (lineitem, parquet()),
        "lineitem-zstd.parquet": (lineitem, parquet(compression="zstd")),
        "lineitem-lz4.parquet": (lineitem, parquet(compression="lz4")),
        "lineitem-gzip.parquet": (lineitem, parquet(compression="gzip", compression_level=1)),
        "lineitem-none.parquet": (lineitem, parquet(compression="none")),
        "lineitem-delta-snappy.parquet": (lineitem, without_dictionaries),
        "lineitem-lz4.arrow": (lineitem, ipc("lz4")),
        "lineitem-zstd.arrow": (lineitem, ipc("zstd")),
        "trips-snappy.parquet": (trips, parquet()),
        "trips-zstd.parquet": (trips, parquet(compression="zstd")),
        "categories-snappy.parquet": (made(tables.categories, 12_000_000), parquet()),
        "documents-snappy.parquet": (documents, parquet()),
        "documents-zstd.parquet": (documents, parquet(compression="zstd")),
        "tokens-snappy.parquet": (made(tables.tokens, 500_000), parquet()),
        "embeddings-snappy.parquet": (made(tables.embeddings, 350_000), parquet()),
        "wide-snappy.parquet": (made(tables.wide, 100_000), parquet()),
        "small-100k-snappy.parquet": (made(tables.trips, round(100_000 / scale)), parquet()),
        "small-3m-zstd.parquet": (made(tables.trips, 3_000_000), parquet(compression="zstd")),
    }


def unusual(lineitem: Table, made: Maker, scale: float) -> Files:
    trips = made(tables.trips, 8_000_000)
    small_pages = parquet(data_page_size=4096, write_batch_size=256)
    large_pages = parquet(
        data_page_size=64 << 20,
        use_dictionary=False,
        row_group_size=1 << 26,
        max_rows_per_page=1 << 26,
    )
    return {
        "lineitem-duckdb.parquet": (lineitem, by_duckdb),
        "lineitem-polars.parquet": (lineitem, by_polars),
        "trips-duckdb.parquet": (trips, by_duckdb),
        "trips-polars.parquet": (trips, by_polars),
        "trips-4kb-pages.parquet": (trips, small_pages),
        "trips-64mb-pages.parquet": (trips, large_pages),
        "trips-1000-row-groups.parquet": (trips, parquet(row_group_size=1000)),
        "sparse.parquet": (made(tables.sparse, 20_000_000), parquet()),
        "outliers.parquet": (made(tables.outliers, 5_000_000), parquet()),
        "orders.parquet": (made(tables.orders, 8_000_000), parquet()),
        "flags.parquet": (made(tables.flags, 50_000_000), parquet()),
    }


def datasets(lineitem: Table, made: Maker, scale: float) -> Files:
    for_training = shards(16, row_group_size=1000)
    return {
        "lineitem.parquet": (lineitem, parquet()),
        "lineitem": (lineitem, shards(1000)),
        "tokens": (made(tables.tokens, 500_000), for_training),
        "embeddings": (made(tables.embeddings, 350_000), for_training),
    }


def main() -> None:
    sets = {"corpus": corpus, "unusual": unusual, "datasets": datasets}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=sets)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="write only files whose names start so")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    args.folder.mkdir(parents=True, exist_ok=True)

    def made(make: Callable[[tables.Rng, int], pa.Table], rows: int) -> Table:
        return lambda: make(np.random.default_rng(args.seed), max(1, round(rows * args.scale)))

    def write(name: str) -> None:
        table, writer = files[name]
        writer(table(), args.folder / name)

    with ThreadPoolExecutor() as pool:
        by_arrow_rs = args.folder / "lineitem-arrowrs-snappy.parquet"
        lineitem = pool.submit(tables.lineitem, by_arrow_rs, 3 * args.scale)
        files = sets[args.set](lineitem.result, made, args.scale)
        list(
            pool.map(write, [name for name in files if name.startswith(tuple(args.names or [""]))])
        )
    if args.set != "corpus":
        by_arrow_rs.unlink()


if __name__ == "__main__":
    main()
