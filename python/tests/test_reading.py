import io
import os
import signal
import threading
import time

import gpudecode
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


class Pipe(io.BytesIO):
    def seekable(self):
        return False


class Dribbling(io.BytesIO):
    def read(self, size=-1):
        return super().read(min(size, 1000))


def test_every_kind_of_source(path, table, device):
    data = path.read_bytes()
    with path.open("rb") as file:
        for source in [
            path,
            str(path),
            data,
            bytearray(data),
            pa.py_buffer(data),
            file,
            Pipe(data),
            Dribbling(data),
        ]:
            assert gpudecode.read_parquet(source, device=device).to_pyarrow().equals(table)


def test_columns_come_in_the_order_asked_for(path, table, device):
    for columns in [["text", "x"], []]:
        ours = gpudecode.read_parquet(path, columns=columns, device=device)
        assert (ours.column_names, ours.num_rows) == (columns, 5000)
        assert ours.to_pyarrow().equals(table.select(columns))


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_ipc_with_and_without_dictionaries(writer, table, device):
    encoded = table.set_column(
        2, "text", table["text"].dictionary_encode()
    ).replace_schema_metadata({"k": "v"})
    sink = io.BytesIO()
    with writer(sink, encoded.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as file:
        file.write_table(encoded, max_chunksize=999)
    assert gpudecode.read_ipc(sink, device=device).to_pyarrow().equals(encoded, check_metadata=True)
    assert gpudecode.read_ipc(sink, device=device, dictionaries="decode").to_pyarrow().equals(table)
    assert pa.table(gpudecode.iter_batches(sink, device=device)).equals(encoded)


def test_batches_with_columns_on_the_host(path, table, device):
    with gpudecode.iter_batches(path, 2000, host_columns=["text"], device=device) as reader:
        batches = list(reader)
        assert reader.report["rows"] == 5000
    assert [len(batch) for batch in batches] == [2000, 2000, 1000]
    assert (batches[1]["text"].device, batches[1]["x"].device[:3]) == ("cpu", device[:3])
    assert pa.concat_tables(batch.to_pyarrow() for batch in batches).equals(table)
    with pytest.raises(ValueError, match="closed"):
        next(reader)


def test_a_file_without_rows(table, device):
    sink = io.BytesIO()
    pq.write_table(table.slice(0, 0), sink)
    ours = gpudecode.read_parquet(sink, device=device)
    assert ours.to_pyarrow().equals(table.slice(0, 0))
    assert ours["x"].to_tensor().shape == (0,)


def test_decode_arrays_batches_and_streams(device):
    codes = pa.DictionaryArray.from_arrays(
        pa.array([1, None, 9, 0], pa.int8()), ["a", "b"], safe=False
    )
    column = gpudecode.decode(codes, device=device)
    assert (column.to_pyarrow().to_pylist(), column.report["out_of_range_codes"]) == (
        ["b", None, "", "a"],
        1,
    )
    with pytest.raises(gpudecode.CorruptDataError, match="out of range"):
        gpudecode.decode(codes, device=device, out_of_range="error")

    runs = pa.RunEndEncodedArray.from_arrays([2, 3], [7, 8])
    assert (
        gpudecode.decode(pa.chunked_array([runs, runs]), device=device).to_pyarrow().to_pylist()
        == [7, 7, 8] * 2
    )
    batch = pa.record_batch({"runs": runs})
    kept = gpudecode.decode(batch, device=device, dictionaries="stored")
    assert kept.schema == batch.schema
    for source in [batch, pa.table(batch), pa.table(batch).to_reader(), kept]:
        assert gpudecode.decode(source, device=device).to_pyarrow().to_pydict() == {
            "runs": [7, 7, 8]
        }


class Failing(io.BytesIO):
    def read(self, size=-1):
        if self.tell() < 100:
            raise ConnectionResetError("gone")
        return super().read(size)


def test_errors_are_ordinary_exceptions(path, device):
    data = path.read_bytes()
    for source, options, kind, text in [
        ("/no/such/file", {}, FileNotFoundError, "/no/such/file"),
        (
            data[:4] + bytes(50) + data[54:],
            {},
            gpudecode.CorruptDataError,
            'column "x", row group 0',
        ),
        (path, {"columns": ["absent"]}, ValueError, "absent"),
        (path, {"columns": "x"}, TypeError, "list"),
        (path, {"dictionaries": "yes"}, ValueError, "preserve"),
        (path, {"device": "cuda:999"}, RuntimeError, "GPU"),
        (path, {"fallback": False, "device": "cpu"}, RuntimeError, "forbidden"),
        (Failing(data), {}, ConnectionResetError, "gone"),
        (io.StringIO(), {}, TypeError, "binary"),
    ]:
        with pytest.raises(kind, match=text):
            gpudecode.read_parquet(source, **{"device": device, **options})


def test_ctrl_c_ends_a_read_which_does_not_hold_the_gil(path, device):
    # A shell's background jobs start with it ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    reads = []

    class Slow(io.BytesIO):
        def read(self, size=-1):
            if threading.current_thread() is not threading.main_thread():
                if not reads:
                    os.kill(os.getpid(), signal.SIGINT)
                reads.append(size)
                time.sleep(0.3)
            return super().read(size)

    with pytest.raises(KeyboardInterrupt):
        gpudecode.read_parquet(Slow(path.read_bytes()), device=device)
    # Finishing would take at least one read for each of 16 column chunks.
    assert len(reads) < 16 or device != "cpu"


def test_repr_shows_schema_device_and_fallbacks(path, device):
    ours = gpudecode.read_parquet(path, device=device, host_columns=["text"])
    assert f"5,000 rows on {device}" in repr(ours) and "x: Int64" in repr(ours)
    assert ("decoded on the CPU" in repr(ours)) == (device != "cpu")
    assert "\x1b" not in repr(gpudecode.decode(pa.table({"\x1b[2J": [1]}), device=device))


def test_views_on_request(path, table, device):
    ours = gpudecode.read_parquet(path, string_views=True, device=device).to_pyarrow()["text"]
    assert ours.type == pa.string_view() and ours.to_pylist() == table["text"].to_pylist()


def test_int96_beyond_nanoseconds_names_its_option(tmp_path, device):
    table = pa.table({"when": pa.array([None, 253_402_225_200_000_000], pa.timestamp("us"))})
    path = tmp_path / "spark.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    with pytest.raises(NotImplementedError, match="coerce_int96_timestamp_unit"):
        gpudecode.read_parquet(path, device=device)
    ours = gpudecode.read_parquet(path, coerce_int96_timestamp_unit="us", device=device)
    assert ours.to_pyarrow().equals(table)
