import threading
import time
from contextlib import closing

import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import phenomolt as ph
from phenomolt.parallel import check_stop, connect, run_jobs, seed_for


def test_seeds_differ_by_key():
    keys = [(0, "a"), (1, "a"), (0, "b"), (0, "a", "b"), (0, "ab"), (0, "a, b")]
    assert len({seed_for(*key) for key in keys}) == len(keys)


def test_a_failing_job_does_not_stop_the_rest():
    done = sorted(run_jobs(lambda n: 6 // n, range(3), total=3), key=lambda done: done.job)
    assert [each.result for each in done] == [None, 6, 3]
    assert done[0].failure.startswith("ZeroDivisionError")


def test_closing_stops_running_jobs_and_starts_no_more():
    started, is_running = [], threading.Event()

    def work(job):
        started.append(job)
        if job == 0:
            return is_running.wait(10)
        is_running.set()
        for _ in range(1000):
            check_stop()
            time.sleep(0.01)
        started.append("ran to the end")

    with closing(run_jobs(work, range(100), total=100, threads=2)) as outcomes:
        assert next(outcomes).result
    assert set(started) <= {0, 1, 2}


def test_dask_equals_threads_when_a_worker_is_killed(scheme):
    options = {"by": ["species", "season"], "date": "date", "score": "score", "method": "ml"}
    cluster = LocalCluster(
        2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster, set_as_default=False) as watcher:
        victim = cluster.workers[0]
        killed = []

        def kill_when_busy():
            while not killed and cluster.status.name == "running":
                if watcher.processing().get(victim.worker_address):
                    victim.process.process._process.kill()
                    killed.append(True)
                time.sleep(0.02)

        threading.Thread(target=kill_when_busy, daemon=True).start()
        with connect(cluster.scheduler_address) as client:
            fits = ph.fit_many(scheme, executor=client, **options)
    assert killed
    assert_frame_equal(fits.summary(), ph.fit_many(scheme, **options).summary(), check_exact=True)


def test_something_else_is_no_executor():
    with pytest.raises(ph.DataError, match="executor"):
        list(run_jobs(str, [1], total=1, executor=4))
