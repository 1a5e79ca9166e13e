"""Trains a small classifier of token lists on a folder of Parquet files.

python examples/train.py
torchrun --standalone --nproc-per-node 2 examples/train.py
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from gpudecode.torch import ParquetDataset
from torch import nn

VOCABULARY, CLASSES = 1000, 4


def write_shards(folder: Path) -> None:
    """Each class has its own range of tokens."""
    rng, share = np.random.default_rng(0), VOCABULARY // CLASSES
    for shard in range(8):
        labels = rng.integers(CLASSES, size=2000)
        ids = [label * share + rng.integers(share, size=rng.integers(1, 60)) for label in labels]
        table = pa.table({"ids": ids, "label": labels})
        pq.write_table(table, folder / f"{shard}.parquet", row_group_size=500)


def train(folder: Path) -> None:
    has_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if has_gpu else "cpu")
    model: nn.Module = nn.Embedding(VOCABULARY, CLASSES).to(device)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("nccl" if has_gpu else "gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    dataset = ParquetDataset(folder, 128, fill={"ids": 0}, masks={"ids": "mask"}, device=device)

    for epoch in range(3):
        dataset.set_epoch(epoch)
        for batch in dataset:
            scores = (model(batch["ids"]) * batch["mask"][..., None]).mean(1)
            loss = nn.functional.cross_entropy(scores, batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: {len(dataset)} batches on {device}, loss {loss.item():.3f}")
    if "RANK" in os.environ:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_shards(Path(temporary))
        train(Path(temporary))
