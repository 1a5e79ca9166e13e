import itertools
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from gpudecode.torch import ParquetDataset
from torch.utils.data import DataLoader


@pytest.fixture
def dataset(folder, device):
    return partial(ParquetDataset, folder, 64, columns=["x"], buffer_rows=500, device=device)


def rows(batches):
    return [batch["x"].tolist() for batch in batches]


@pytest.mark.parametrize("torch_allocator", [False, True])
def test_columns_stay_row_for_row(dataset, table, device, torch_allocator):
    batches = dataset(
        columns=None,
        host_columns=["text"],
        fill={"gaps": -1, "ids": 9},
        lengths={"ids": 2},
        masks={"ids": "mask"},
        torch_allocator=torch_allocator,
    )
    for batch in DataLoader(batches, batch_size=None):
        expected = table.take(batch["x"].tolist()).to_pydict()
        assert batch["x"].shape == (64,) and batch["x"].device.type == device
        assert batch["text"] == expected["text"]
        assert all(batch[name].tolist() == expected[name] for name in ["pairs", "flag"])
        assert batch["gaps"].tolist() == [-1 if gap is None else gap for gap in expected["gaps"]]
        assert batch["ids"].tolist() == [[*ids, 9, 9][:2] for ids in expected["ids"]]
        assert batch["mask"].equal(batch["ids"] != 9)


@pytest.mark.parametrize(("remainder", "count"), [("drop", 26), ("pad", 27)])
def test_each_row_arrives_once_over_all_ranks(dataset, remainder, count):
    ranks = [dataset(rank=rank, world_size=3, remainder=remainder) for rank in range(3)]
    seen = [rows(own) for own in ranks]
    assert [len(own) for own in ranks + seen] == [count] * 6
    distinct = {row for own in seen for batch in own for row in batch}
    assert len(distinct) == min(5000, 3 * count * 64)


def test_order_follows_seed_and_epoch(dataset):
    ours = dataset()
    first = rows(ours)
    assert first == rows(ours) != rows(dataset(seed=1))
    ours.set_epoch(1)
    assert rows(ours) != first
    assert rows(dataset(shuffle=False))[1] == list(range(64, 128))


@pytest.mark.parametrize("stop", [0, 11, 78])
def test_a_resumed_run_continues_exactly(dataset, stop):
    def run(ours):
        for epoch in range(ours.epoch, 3):
            ours.set_epoch(epoch)
            yield from ours

    whole, stopped, resumed = rows(run(dataset())), dataset(), dataset(buffer_rows=None)
    before = rows(itertools.islice(run(stopped), 78 + stop))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert before + rows(run(resumed)) == whole


def test_the_state_of_another_dataset_is_refused(dataset, folder):
    state = dataset().state_dict()
    with pytest.raises(ValueError, match="world_size"):
        dataset(rank=0, world_size=2).load_state_dict(state)
    (folder / "0.parquet").rename(folder / "9.parquet")
    with pytest.raises(ValueError, match="files"):
        dataset().load_state_dict(state)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_fail_and_name_the_remedy(dataset, start):
    with pytest.raises((RuntimeError, TypeError), match="num_workers=0"):
        next(iter(DataLoader(dataset(), None, num_workers=1, multiprocessing_context=start)))


def test_nothing_is_padded_or_shared_silently(dataset, monkeypatch):
    for column in ["gaps", "ids", "text"]:
        with pytest.raises(ValueError, match=column):
            next(iter(dataset(columns=[column])))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="init_process_group"):
        dataset()


def test_the_example_learns():
    script = Path(__file__).parents[2] / "examples/train.py"
    output = subprocess.check_output([sys.executable, script], text=True)
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert len(losses) == 3 and losses[2] < min(losses[0], torch.tensor(4.0).log() / 2)
