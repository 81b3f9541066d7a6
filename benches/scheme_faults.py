"""Kill a run, or one of its Dask workers, halfway, and compare the results with a calm run's."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benches.harness import print_table
from benches.scheme import PUBLISHED, SPECIES, command, export

RECORDS = 1_000_000
_LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


def saved(folder: Path) -> int:
    return len(list(folder.glob("groups/*.phenomolt")))


@contextmanager
def running(words: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(words, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def wait_until_halfway(run: subprocess.Popen[bytes], folder: Path) -> None:
    while saved(folder) < SPECIES // 2:
        if run.poll() is not None:
            raise SystemExit("The run ended before it was halfway.")
        time.sleep(0.02)


def stop_and_resume(words: list[str], folder: Path, how: signal.Signals) -> dict[str, object]:
    with running(words) as run:
        wait_until_halfway(run, folder)
        signalled = time.perf_counter()
        run.send_signal(how)
        run.wait()
        seconds = time.perf_counter() - signalled
    before = saved(folder)
    subprocess.run(words, check=True, capture_output=True)
    return {"fits saved at the fault": before, "seconds to stop": seconds}


def lose_a_worker(words: list[str], folder: Path) -> dict[str, object]:
    dask, place = [sys.executable, "-m", "dask"], folder.with_suffix(".json")
    shared = [*_LOOPBACK, "--scheduler-file", str(place)]
    with ExitStack() as stack:
        stack.enter_context(running([*dask, "scheduler", "--port", "0", *shared]))
        # Without a nanny, nothing restarts the worker that is killed.
        worker = [*dask, "worker", "--nthreads", "1", "--no-nanny", *shared]
        victim, _ = (stack.enter_context(running(worker)) for _ in range(2))
        while not (place.exists() and place.read_text().endswith("}")):
            time.sleep(0.1)
        address = json.loads(place.read_text())["address"]
        run = stack.enter_context(running([*words, "--scheduler", address]))
        wait_until_halfway(run, folder)
        victim.kill()
        before = saved(folder)
        if run.wait():
            raise SystemExit("The run on Dask failed.")
    return {"fits saved at the fault": before}


def main() -> None:
    words = command(export(RECORDS, "parquet"), *PUBLISHED, "--out")
    faults = {
        "run killed, then resumed": lambda w, f: stop_and_resume(w, f, signal.SIGKILL),
        "Ctrl-C, then resumed": lambda w, f: stop_and_resume(w, f, signal.SIGINT),
        "one of two Dask workers killed": lose_a_worker,
    }
    rows = []
    with tempfile.TemporaryDirectory() as root:
        calm = Path(root, "calm")
        subprocess.run([*words, str(calm)], check=True, capture_output=True)
        for number, (name, fault) in enumerate(faults.items()):
            folder = Path(root, str(number))
            facts = fault([*words, str(folder)], folder)
            is_same = (folder / "summary.csv").read_bytes() == (calm / "summary.csv").read_bytes()
            rows.append({"fault": name, **facts, "fits": saved(folder), "same summary": is_same})
    print_table(rows)


if __name__ == "__main__":
    main()
