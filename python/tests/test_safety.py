import multiprocessing

import gpudecode
import pytest


def test_limits_apply_to_later_reads(path, table, device):
    before = gpudecode.read_parquet(path, device=device)
    try:
        gpudecode.set_limits(columns=1)
        with pytest.raises(ValueError, match="nesting_depth"):
            gpudecode.set_limits(rows=1)
        with pytest.raises(MemoryError, match="`columns`"):
            gpudecode.read_parquet(path, device=device)
    finally:
        gpudecode.set_limits()
    gpudecode.release_memory()
    assert before.to_pyarrow().equals(table)
    assert gpudecode.read_parquet(path, device=device).to_pyarrow().equals(table)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_on_the_cpu_but_not_from_its_parents_reader(path, table, device):
    inherited = gpudecode.iter_batches(path, device=device)

    def child():
        assert len(gpudecode.read_parquet(path, device="cpu")) == len(table)
        with pytest.raises(RuntimeError, match="forked"):
            next(inherited)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert sum(map(len, inherited)) == len(table)
