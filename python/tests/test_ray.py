import os

import numpy as np
import pytest
import ray
from gpudecode.ray import read_parquet
from ray.cluster_utils import Cluster


@pytest.fixture
def cluster():
    node = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    cluster = Cluster(True, head_node_args=node | {"num_cpus": 0, "include_dashboard": False})
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, **node)
        with ray.init(cluster.address, _node_ip_address="127.0.0.1"):
            yield
    finally:
        cluster.shutdown()


def test_every_row_arrives_once_on_two_workers(cluster, folder):
    def doubled(batch):
        return {"y": np.from_dlpack(batch["x"]) * 2, "worker": [os.getpid()] * len(batch)}

    rows = read_parquet(folder, doubled, shards=6, num_gpus=0, batch_size=250).take_all()
    assert sorted(row["y"] for row in rows) == list(range(0, 10_000, 2))
    assert len({row["worker"] for row in rows} - {os.getpid()}) >= 2

    # Some of these shards are empty.
    few = read_parquet(folder / "0.parquet", lambda batch: batch, shards=6, num_gpus=0)
    assert sorted(row["x"] for row in few.take_all()) == list(range(1000))
