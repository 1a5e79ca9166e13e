"""Needs SeaweedFS's `weed` on the path, and a `gpudecode` command with the feature `cloud`."""

import os
import subprocess

import gpudecode
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from s3_server import BUCKET, KEY, SECRET, Relay, client, options, seaweed


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")) as ports:
        yield ports


@pytest.fixture
def port(ports):
    return ports[0]


@pytest.fixture
def root(tmp_path):
    return f"{BUCKET}/{tmp_path.name}"


@pytest.fixture
def read(port, device):
    def read(path, port=port, changed=(), **more):
        settings = options(port) | dict(changed)
        ours = gpudecode.read_parquet(
            f"s3://{path}", storage_options=settings, device=device, **more
        )
        return ours.to_pyarrow()

    return read


def noise(seed, rows=300_000):
    return pa.table({"x": np.random.default_rng(seed).random(rows)})


def test_objects_folders_globs_and_partitions(port, root, read, table):
    for number, city in enumerate(["a%2Fb", "c d"]):
        part = table.slice(2500 * number, 2500)
        pq.write_table(part, f"{root}/city={city}/0.parquet", filesystem=client(port))
    expected = table.append_column("city", pa.array(["a/b"] * 2500 + ["c d"] * 2500))
    assert read(root) == read(f"{root}/") == read(f"{root}/*/?.parquet") == expected
    assert read(f"{root}/city=a%2Fb/0.parquet") == table[:2500]
    assert read(root, filters=[("city", "=", "c d"), ("x", "<", 3000)]) == expected[2500:3000]
    assert gpudecode.read_parquet(root, filesystem=client(port)).to_pyarrow() == expected


def test_the_command_takes_its_options_from_variables(port, root, table, tmp_path):
    pq.write_table(table, f"{root}/0.parquet", filesystem=client(port))
    variables = {name.upper(): value for name, value in options(port).items()}
    command = ["gpudecode", "decode", f"s3://{root}", "-o", tmp_path / "out.arrows"]
    subprocess.run(command, env=os.environ | variables, check=True)
    assert pa.ipc.open_stream(tmp_path / "out.arrows").read_all() == table


def test_plain_http(ports, root, table, device):
    pq.write_table(table, f"{root}/a b.parquet", filesystem=client(ports[0]))
    folder = f"http://127.0.0.1:{ports[1]}/buckets/{root}"
    ours = gpudecode.read_parquet([f"{folder}/a%20b.parquet"] * 2, device=device)
    assert ours.to_pyarrow() == pa.concat_tables([table, table])
    with pytest.raises(FileNotFoundError, match="nothing"):
        gpudecode.read_parquet(f"{folder}/nothing", device=device)


def test_a_missing_object(root, read):
    with pytest.raises(FileNotFoundError, match=f"s3://{root}/nothing"):
        read(f"{root}/nothing")


def test_dropped_connections_are_resumed(port, root, read):
    pq.write_table(noise(0), f"{root}/file", filesystem=client(port))
    with Relay(port, drops=3) as relay:
        assert read(f"{root}/file", relay.port) == noise(0)
    assert relay.drops == 0


def test_connections_that_keep_dropping_are_an_error(port, root, read):
    pq.write_table(noise(0), f"{root}/file", filesystem=client(port))
    with Relay(port, drops=1000) as relay, pytest.raises(OSError, match=f"{root}/file"):
        read(f"{root}/file", relay.port)


def test_an_object_that_changes_in_mid_read(port, root, device):
    def write(seed):
        plain = {"use_dictionary": False, "compression": "none", "row_group_size": 20_000}
        pq.write_table(noise(seed), f"{root}/file", filesystem=client(port), **plain)

    write(0)
    gpudecode.set_limits(streaming_bytes=100_000)
    try:
        reader = gpudecode.iter_batches(
            f"s3://{root}", storage_options=options(port), device=device
        )
    finally:
        gpudecode.set_limits()
    next(reader)
    write(1)
    with pytest.raises(OSError, match="has changed"):
        list(reader)


@pytest.mark.parametrize("option", ["aws_access_key_id", "aws_secret_access_key", "aws_token"])
def test_credentials_reach_no_error_or_log(read, option, capfd):
    for path in [BUCKET, f"{BUCKET}/file"]:
        with pytest.raises(OSError, match="40[03]") as raised:
            read(path, changed={option: "wrong-credential"})
        text = "".join([str(raised.value), *capfd.readouterr()])
        assert not any(secret in text for secret in [KEY, SECRET, "wrong-credential"])


def test_credentials_in_urls_and_unknown_options_are_refused(port, read):
    for url in [f"http://a:{SECRET}@127.0.0.1:{port}/b", f"http://127.0.0.1:{port}/b?sig={SECRET}"]:
        with pytest.raises(ValueError, match="as options") as raised:
            gpudecode.read_parquet(url, device="cpu")
        assert SECRET not in str(raised.value)
    with pytest.raises(ValueError, match="aws_regoin"):
        read(BUCKET, changed={"aws_regoin": "x"})
