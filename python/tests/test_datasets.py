import fsspec
import gpudecode
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest


def test_folders_globs_and_lists(folder, table, device):
    for source in [folder, f"{folder}/*.parquet", sorted(folder.glob("*.parquet"))]:
        assert gpudecode.read_parquet(source, device=device).to_pyarrow() == table
        assert pa.table(gpudecode.iter_batches(source, 700, device=device)) == table


def test_shards_have_each_row_once(folder, device):
    for source, rows in [(folder, 5000), (folder / "0.parquet", 1000)]:
        shards = [
            gpudecode.read_parquet(source, rank=rank, world_size=3, device=device).to_pyarrow()
            for rank in range(3)
        ]
        assert sorted(pa.concat_tables(shards)["x"].to_pylist()) == list(range(rows))
        assert all(abs(len(shard) - rows / 3) < 300 for shard in shards)


def test_files_of_several_schemas_make_one_tensor(tmp_path, device):
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"b": [0.5], "a": [3]}), tmp_path / "1.parquet")
    ours = gpudecode.read_parquet(tmp_path, device=device)
    assert np.from_dlpack(ours["a"], device="cpu").tolist() == [1, 2, 3]
    assert np.from_dlpack(ours["b"].to_tensor(fill=0), device="cpu").tolist() == [0, 0, 0.5]


def test_partitions_as_pyarrow_writes_them(tmp_path, device):
    table = pa.table(
        {"x": [0, 1, 2, 3], "city": ["a/b=c", "é %", None, "a/b=c"], "n": [1, 1, 2, 3]}
    )
    pq.write_to_dataset(table, tmp_path, partition_cols=["city", "n"])
    assert gpudecode.read_parquet(tmp_path, device=device).to_pyarrow().sort_by("x") == table
    some = gpudecode.read_parquet(tmp_path, filters=[("city", "=", "a/b=c")], device=device)
    assert some["x"].to_pyarrow().to_pylist() == [0, 3]


def in_memory(folder):
    filesystem = fsspec.filesystem("memory")
    filesystem.put(str(folder), f"/{folder.parent.name}", recursive=True)
    return filesystem, f"memory://{folder.parent.name}"


def in_subtree(folder):
    return pa.fs.SubTreeFileSystem(str(folder.parent), pa.fs.LocalFileSystem()), folder.name


@pytest.mark.parametrize("place", [in_memory, in_subtree])
def test_filesystems(folder, table, device, place):
    filesystem, root = place(folder)
    options = {"filesystem": filesystem, "device": device}
    assert gpudecode.read_parquet(root, **options).to_pyarrow() == table
    assert gpudecode.read_parquet(f"{root}/0.parquet", **options).to_pyarrow() == table[:1000]
    assert pa.table(gpudecode.iter_batches(f"{root}/[34].*", **options)) == table[3000:]
    next(gpudecode.iter_batches(root, 10, **options))
    with pytest.raises(FileNotFoundError, match="nowhere"):
        gpudecode.read_parquet(f"{root}/nowhere", **options)


def test_what_a_filesystem_raises_reaches_the_caller(folder, device):
    class Refusing(type(fsspec.filesystem("file"))):
        def cat_file(self, *_, **__):
            raise PermissionError("no entry")

    with pytest.raises(PermissionError, match="no entry"):
        gpudecode.read_parquet(folder, filesystem=Refusing(), device=device)


def test_bad_arguments(folder):
    with pytest.raises(FileNotFoundError, match="csv"):
        gpudecode.read_parquet(f"{folder}/*.csv", device="cpu")
    with pytest.raises(ValueError, match="rank"):
        gpudecode.read_parquet(folder, rank=2, world_size=2, device="cpu")
    with pytest.raises(TypeError, match="paths"):
        gpudecode.read_parquet((folder / "0.parquet").read_bytes(), world_size=2, device="cpu")
    with pytest.raises(TypeError, match="file system"):
        gpudecode.read_parquet(folder, filesystem="s3", device="cpu")
