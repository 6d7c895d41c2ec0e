"""A lone server that is restarted or killed."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.work import check_history, run_ledger
from tests.support.backend import before_next
from tests.support.graphs import contents, noise, on, put, put_chain, values_of


def test_deleted_and_pruned_history_stays_away_after_a_restart(start, connect):
    (node,) = start()
    saver = connect(node.url)
    for thread_id in ("deleted", "reused", "pruned", "kept"):
        run_ledger(saver, thread_id, 30)
    old = [found.config for name in ("deleted", "reused") for found in saver.list(on(name))]
    put_chain(saver, put_chain(saver, on("runs"), 30, run_id="first")[-1], 30, run_id="second")
    saver.prune(["deleted", "reused"], strategy="delete")
    run_ledger(saver, "reused", 3)
    saver.prune(["pruned"])
    saver.delete_for_runs(["second"])
    before = list(saver.list(None))
    node.stop()
    node.start()
    for reader in (saver, connect(node.url)):
        assert reader.get_tuple(on("deleted")) is None
        assert {reader.get_tuple(config) for config in old} == {None}
        assert list(reader.list(None)) == before
        assert check_history(reader, "reused") == [3, 2, 1, 0, 0]
        assert check_history(reader, "pruned") == [30]
        assert reader.get_tuple(on("runs")).metadata["run_id"] == "first"
    # The restart did bring records back, or this test would prove nothing.
    assert saver.sweep().records > 0
    assert list(connect(node.url).list(None)) == before
    assert run_ledger(saver, "pruned", 35) == 35


@pytest.mark.slow_fault
def test_a_run_goes_on_through_a_graceful_restart(start, connect):
    (node,) = start()
    saver = connect(node.url)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(run_ledger, saver, "t", 1000)
        time.sleep(0.3)
        node.stop()
        assert not run.done()
        node.start()
        assert run.result() == 1000
    assert check_history(connect(node.url), "t") == [*range(1000, -1, -1), 0]


@pytest.mark.slow_fault
def test_what_a_killed_server_keeps_is_whole_and_resumes(start, connect):
    (node,) = start()
    saver, until, lost = connect(node.url), 0, 0
    for _ in range(5):
        end = time.monotonic() + 1.4
        while time.monotonic() < end:
            until = run_ledger(saver, "t", until + 5)
        node.kill()
        node.start()
        left = check_history(connect(node.url), "t")[0]
        lost += until - left
        assert left > 0
        # The same saver, whose caches still hold chunks that the server has lost.
        until = run_ledger(saver, "t", until + 5)
        assert check_history(connect(node.url), "t")[0] == until
    assert lost > 0


@pytest.mark.slow_fault
def test_chunks_lost_between_upload_and_commit_are_sent_again(start, connect):
    (node,) = start()
    saver = connect(node.url)
    config = put(saver, on())
    for n in range(3):
        time.sleep(1.5)
        before_next(saver, "swap", lambda: (node.kill(), node.start()))
        config = put(saver, config, {"v": noise(30_000, n)})
        assert values_of(connect(node.url).get_tuple(config)) == {"v": noise(30_000, n)}
    assert len(contents(connect(node.url))) == 4
