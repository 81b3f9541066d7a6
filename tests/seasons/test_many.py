"""`fit_each` on executors, in folders and under Ctrl-C."""

import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import polars as pl
import pytest

import phenomolt as ph
from phenomolt import DataError, hsmm

OPTIONS = {"channels": {"y": "normal"}, "states": [1, 2], "id": "id", "time": "time"}


@pytest.fixture(scope="module")
def table(switching):
    return switching.simulate(120, animals=3, seed=1)


def test_other_processes_give_the_same_fits(table):
    table = pl.concat([table, table.head(2).with_columns(id=pl.lit(9, pl.Int64))])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        remote = hsmm.fit_each(table, executor=executor, **OPTIONS)
    local = hsmm.fit_each(table, **OPTIONS)
    assert remote.summary().equals(local.summary())
    assert remote.failures.equals(local.failures)
    assert remote.decode(2).equals(local.decode(2))


def test_a_run_fits_only_what_has_changed(table, tmp_path):
    def run(table, **changes):
        each = hsmm.fit_each(table, out=tmp_path, **OPTIONS | changes)
        assert each.decode(2).equals(hsmm.fit_each(table, **OPTIONS | changes).decode(2))
        return each.reused

    assert run(table) == 0
    assert [ph.load(path).sequences.count for path in tmp_path.glob("groups/*")] == [1] * 6
    assert run(table.with_columns(note=pl.lit("x")), threads=1) == 6
    assert run(table, states=[2, 3]) == 3
    assert run(table.with_columns(pl.col("y") + (pl.col("id") == 2)), states=[2]) == 2
    assert run(table, states=[2], origin=-5) == 0
    assert run(table, states=[2], origin=-5, sojourn="gamma") == 0
    assert run(table, states=[2], origin=-5, sojourn="gamma", channels={"y": "student_t"}) == 0


def test_the_fit_of_a_users_family_is_never_taken_for_that_of_another(table, tmp_path):
    means = []
    for shift in (0, 1):
        family = hsmm.Family(
            "unit", {"mean": "real"}, lambda y, mean, by=shift: -((y - mean - by) ** 2)
        )
        options = OPTIONS | {"channels": {"y": family}, "states": 1}
        means.append(
            hsmm.fit_each(table, out=tmp_path, **options)[1, 1].model.parameters["y.mean[1]"]
        )
    assert means[0] - means[1] == pytest.approx(1, abs=1e-4)


def test_a_wrong_option_ends_the_run(table):
    with pytest.raises(DataError, match="does not have"):
        hsmm.fit_each(table, fixed={"y.mean[2]": 4}, **OPTIONS)


ENDLESS = """
from phenomolt import hsmm
from phenomolt.inference.chains import Chains

advance = Chains.advance

def announce(*arguments, **named):
    print("sampling", flush=True)
    return advance(*arguments, **named)

Chains.advance = announce
model = hsmm.Model(
    channels={"y": "poisson"}, emissions={"y": {"rate": [2, 9]}}, stays={"rate": 9}
)
table = model.simulate(2000, animals=3, seed=1)
hsmm.fit_each(table, init=model, id="id", method="bayes", draws=200_000, threads=2, progress=False)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_ends_a_bayesian_run():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", ENDLESS], **pipes) as process:
        try:
            assert process.stdout.readline().startswith("sampling")
            process.send_signal(signal.SIGINT)
            # The run would take hours, so this limit only keeps a failure from hanging.
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert errors.splitlines()[-1] == "KeyboardInterrupt"
