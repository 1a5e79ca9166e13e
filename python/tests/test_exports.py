import gc
import os

import gpudecode
import numpy as np
import polars as pl
import pyarrow as pa
import pytest


def on_host(tensor):
    return np.from_dlpack(tensor, device="cpu").tolist()


class Only:
    def __init__(self, source, method):
        setattr(self, method, getattr(source, method))


def test_pyarrow_and_polars_read_the_cpu_export(path, table):
    ours = gpudecode.read_parquet(path, device="cpu")
    for method in ["__arrow_c_array__", "__arrow_c_device_array__"]:
        assert pa.table(pa.record_batch(Only(ours, method))).equals(table)
        assert pa.array(Only(ours["gaps"].slice(3, 9), method)).equals(table["gaps"].chunk(0)[3:12])
    assert pa.table(ours).equals(table)
    assert pl.DataFrame(ours).equals(pl.from_arrow(table))
    assert pl.Series(ours["text"]).to_list() == table["text"].to_pylist()
    assert pl.DataFrame(gpudecode.iter_batches(path, 999, device="cpu")).equals(
        pl.from_arrow(table)
    )
    assert pa.array(ours["x"]).buffers()[1].address == np.from_dlpack(ours["x"]).ctypes.data


def test_unknown_keywords_are_refused_unless_none(path, device):
    ours = gpudecode.read_parquet(path, device=device)
    for export in [ours.__arrow_c_device_array__, ours.__arrow_c_device_stream__]:
        assert export(future=None)
        with pytest.raises(NotImplementedError):
            export(future=1)


def test_nulls_never_become_a_tensor_silently(path, device):
    gaps = gpudecode.read_parquet(path, device=device)["gaps"].slice(4, 3)
    assert gaps.null_count == 1
    with pytest.raises(ValueError, match="nulls"):
        np.from_dlpack(gaps, device="cpu")
    assert on_host(gaps.to_tensor(fill=-1)) == [2, -1, 3]
    assert [on_host(part) for part in gaps.to_masked_tensor()] == [[2, 0, 3], [True, False, True]]


def test_lists_strings_and_booleans(path, device):
    ours = gpudecode.read_parquet(path, device=device).slice(1, 3)
    assert on_host(ours["pairs"]) == [[1, -1], [2, -2], [3, -3]]
    assert on_host(ours["flag"]) == [False, False, True]
    assert on_host(ours["ids"].to_tensor(fill=-1, length=2)) == [[0, -1], [0, 1], [0, 1]]
    assert on_host(ours["ids"].mask()) == [[True, False, False], [True, True, False], [True] * 3]
    for fill, text in [(None, "another length"), (2**31, "fit"), (0.5, "fit")]:
        with pytest.raises(ValueError, match=text):
            ours["ids"].to_tensor(fill=fill)
    offsets = on_host(ours["text"].offsets)
    assert bytes(on_host(ours["text"].values)[offsets[0] : offsets[-1]]) == b"row 1row 2row 3"
    with pytest.raises(ValueError, match="Utf8"):
        ours["text"].to_tensor()


def resident_bytes():
    gc.collect()
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_ten_thousand_capsules_release_what_nobody_took(device):
    batch = pa.record_batch(
        {"x": range(1000), "view": pa.array(["a long enough string"] * 1000, pa.string_view())}
    )

    def rounds(count):
        for _ in range(count):
            ours = gpudecode.decode(batch, device=device)
            (
                ours.__arrow_c_device_array__(),
                ours.__arrow_c_device_stream__(),
                ours.__arrow_c_stream__(),
            )
            (
                ours["x"].__dlpack__(),
                ours["x"].__dlpack__(max_version=(1, 0)),
                on_host(ours["x"].slice(0, 1)),
            )
        return resident_bytes()

    before = rounds(1000)
    assert rounds(10_000) - before < 500_000
