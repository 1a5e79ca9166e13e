"""Times whole reads, epochs and training steps on the folder of `make_files.py datasets`."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import gpudecode
import numpy as np
import pyarrow.parquet as pq
import torch
from gpudecode.torch import ParquetDataset
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

BATCH, STEPS, ROUNDS, WORKERS = 32, 400, 3, 4
# The column, and the length that its rows are padded or cut to for training.
SHAPES = {"tokens": ("ids", 512), "embeddings": ("vector", 768)}


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        result = work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        del result
    return 1e3 * statistics.median(times[1:])


class ByPyarrow(IterableDataset[Tensor]):
    """Each worker shuffles its files' row groups, and the rows of each."""

    def __init__(self, folder: Path, length: int) -> None:
        self.paths, self.length = sorted(folder.iterdir()), length

    def __iter__(self) -> Iterator[Tensor]:
        worker, rng = get_worker_info(), np.random.default_rng()
        assert worker
        files = [pq.ParquetFile(path) for path in self.paths[worker.id :: worker.num_workers]]
        groups = [(file, group) for file in files for group in range(file.num_row_groups)]
        for index in rng.permutation(len(groups)):
            lists = groups[index][0].read_row_group(groups[index][1], use_threads=False)[0].chunk(0)
            offsets, values = lists.offsets.to_numpy(), lists.values.to_numpy()
            at = offsets[:-1, None] + np.arange(self.length)
            padded = np.where(at < offsets[1:, None], values.take(at, mode="clip"), 0)
            rows = torch.from_numpy(rng.permutation(padded))
            yield from rows[: len(rows) // BATCH * BATCH].split(BATCH)


def training_step(name: str) -> Callable[[Tensor], None]:
    """A transformer of 4 layers over tokens, or a perceptron of 8 over vectors."""
    layers: list[nn.Module]
    if name == "tokens":
        layers = [nn.Embedding(50_257, 512)]
        layers += [nn.TransformerEncoderLayer(512, 8, batch_first=True) for _ in range(4)]
    else:
        widths = itertools.pairwise([768] + [4096] * 8)
        layers = [layer for width in widths for layer in (nn.Linear(*width), nn.ReLU())]
    model = nn.Sequential(*layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(batch: Tensor) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def step_ms(step: Callable[[Tensor], None], batches: Iterable[Tensor], steps: int) -> float:
    running = iter(batches)
    step(next(running))
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step(next(running))
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / steps


def time_epochs(folder: Path) -> None:
    column = SHAPES[folder.name][0]
    whole = median_ms(partial(gpudecode.read_parquet, folder, device="cuda"))
    print(f"{folder.name}: read_all {whole:.1f} ms")
    for torch_allocator in [False, True]:

        def epoch(torch_allocator: bool = torch_allocator) -> int:
            dataset = ParquetDataset(
                folder, 4096, fill={column: 0}, torch_allocator=torch_allocator
            )
            return sum(1 for _ in dataset)

        took = median_ms(epoch)
        print(f"  shuffled epoch, {torch_allocator=}: {took:.1f} ms, {took / whole:.2f}x")


def time_steps(folder: Path, steps: int) -> None:
    (column, length), step = SHAPES[folder.name], training_step(folder.name)

    def ours(torch_allocator: bool) -> Iterator[Tensor]:
        # Buffers are small, so that many are decoded within the steps that are timed.
        dataset = ParquetDataset(
            folder,
            BATCH,
            fill={column: 0},
            lengths={column: length},
            buffer_rows=2048,
            torch_allocator=torch_allocator,
        )
        return (batch[column] for batch in dataset)

    def by_pyarrow() -> Iterator[Tensor]:
        loader = DataLoader(ByPyarrow(folder, length), None, num_workers=WORKERS, pin_memory=True)
        return (batch.cuda(non_blocking=True) for batch in loader)

    resident = next(ours(False)).clone()
    loaders: dict[str, Callable[[], Iterable[Tensor]]] = {
        "one resident batch": partial(itertools.repeat, resident),
        "gpudecode": partial(ours, False),
        "gpudecode, PyTorch's allocator": partial(ours, True),
        f"pyarrow, {WORKERS} workers": by_pyarrow,
    }
    step_ms(step, itertools.repeat(resident), 20)
    rounds = [[step_ms(step, make(), steps) for make in loaders.values()] for _ in range(ROUNDS)]
    medians = np.median(rounds, axis=0)
    for name, took in zip(loaders, medians, strict=True):
        print(f"  step with {name}: {took:.3f} ms, {took / medians[0] - 1:+.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    args = parser.parse_args()
    for name in ["lineitem.parquet", "lineitem"]:
        read = partial(gpudecode.read_parquet, args.folder / name, device="cuda")
        print(f"{name}: read_all {median_ms(read):.1f} ms")
    for name in SHAPES:
        time_epochs(args.folder / name)
        if args.steps:
            time_steps(args.folder / name, args.steps)


if __name__ == "__main__":
    main()
