"""Generated bad input ends in a result or a DataError."""

import subprocess
import sys
from pathlib import Path

import pytest

CAMPAIGN = Path(__file__).with_name("campaign.py")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_every_reader_gives_a_result_or_a_clear_error():
    run = subprocess.run([sys.executable, CAMPAIGN], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr[-2000:]
    tallies = run.stdout.splitlines()
    assert len(tallies) == 7
    assert all("results" in tally and "errors" in tally for tally in tallies)
