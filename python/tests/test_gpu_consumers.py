"""Needs a GPU, PyTorch, CuPy and pylibcudf."""

import gc
import time

import cupy
import gpudecode
import pyarrow as pa
import pyarrow.parquet as pq
import pylibcudf
import pytest
import torch
from gpudecode.torch import ParquetDataset


def address(column):
    return column.__cuda_array_interface__["data"][0]


@pytest.fixture(params=["default", "side"])
def stream(request):
    stream = torch.cuda.Stream() if request.param == "side" else torch.cuda.default_stream()
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        yield stream


def test_torch_and_cupy_share_columns_after_the_reader_is_gone(path, table, stream):
    reader = gpudecode.iter_batches(path, 3000, device=torch.device("cuda"))
    batch = [next(reader), next(reader)][1]
    expected = table.slice(3000)
    taken = {
        name: (
            address(batch[name]),
            torch.from_dlpack(batch[name]),
            cupy.from_dlpack(batch[name]),
            cupy.asarray(batch[name]),
        )
        for name in ["x", "pairs"]
    }
    padded, mask = map(torch.from_dlpack, batch["ids"].to_masked_tensor(length=2))
    del reader, batch
    gc.collect()
    gpudecode.read_parquet(path, columns=["gaps", "text"])
    for name, (start, tensor, *arrays) in taken.items():
        assert {tensor.data_ptr(), *(array.data.ptr for array in arrays)} == {start}
        assert all(values.tolist() == expected[name].to_pylist() for values in [tensor, *arrays])
    assert padded[mask].tolist() == [
        item for ids in expected["ids"].to_pylist() for item in ids[:2]
    ]


def test_pylibcudf_shares_columns_through_the_device_interface(path, table, stream):
    ours = gpudecode.read_parquet(path)
    starts = [address(ours["x"]), address(ours["text"].values)]
    on = pylibcudf.utils._get_stream(stream)
    theirs = pylibcudf.Table.from_arrow(ours, stream=on)
    sliced = pylibcudf.Column.from_arrow(ours["gaps"].slice(3, 100), stream=on)
    del ours
    gc.collect()
    gpudecode.read_parquet(path, columns=["gaps", "text"])
    assert [theirs.columns()[index].data().ptr for index in [0, 2]] == starts
    assert [column.to_pylist() for column in theirs.to_arrow().columns] == [
        column.to_pylist() for column in table.columns
    ]
    assert (sliced.null_count(), sliced.to_arrow().to_pylist()) == (
        20,
        table["gaps"][3:103].to_pylist(),
    )


def test_decode_takes_a_column_from_pylibcudf():
    strings = pa.array(["a", None, "bcd"])
    assert (
        gpudecode.decode(pylibcudf.Column.from_arrow(strings)).to_pyarrow().to_pylist()
        == strings.to_pylist()
    )


def test_queued_work_keeps_its_memory_and_nothing_waits_for_it(tmp_path, stream):
    for value in [1, 2]:
        pq.write_table(pa.table({"x": [value] * 100_000}), tmp_path / f"{value}.parquet")

    def read(value):
        return torch.from_dlpack(gpudecode.read_parquet(tmp_path / f"{value}.parquet")["x"])

    for _ in range(20):
        (read(2) + 0).sum()
    torch.cuda._sleep(1)
    ones = read(1)
    torch.cuda._sleep(2_000_000_000)
    total = (ones + 0).sum()
    del ones
    for _ in range(20):
        read(2)
    assert not stream.query()
    assert total.item() == 100_000


def test_ten_thousand_tensors_leave_no_device_memory():
    array = pa.array(range(100_000))

    def rounds(count):
        for _ in range(count):
            torch.from_dlpack(gpudecode.decode(array))
        time.sleep(0.2)
        return torch.cuda.mem_get_info()[0]

    # A leak would be 8 GB. The pool grows in steps of tens of MB.
    before = rounds(1000)
    assert before - rounds(10_000) < 100 << 20


def test_a_dataset_can_take_its_memory_from_torch(folder):
    before = torch.cuda.memory_allocated()
    batch = next(iter(ParquetDataset(folder, 64, columns=["x"], torch_allocator=True)))
    spans = [(part["address"], part["total_size"]) for part in torch.cuda.memory_snapshot()]
    assert any(0 <= batch["x"].data_ptr() - start < size for start, size in spans)
    del batch
    gpudecode.release_memory()
    assert torch.cuda.memory_allocated() == before
