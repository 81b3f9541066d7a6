"""Compiling and timing Stan programs. The environment variable CMDSTAN names CmdStan's folder."""

import hashlib
import json
import os
import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benches.harness import BUILD, ROOT
from phenomolt.parallel import available_cores

# Everything that CmdStan's guide offers for speed, for the tuned programs.
FAST_BUILD = ("STANCFLAGS=--O1", "STAN_NO_RANGE_CHECKS=true", "STAN_CPP_OPTIMS=true")


@dataclass(frozen=True)
class Job:
    """A Stan run. `arguments` follow `method=sample` on the command line."""

    program: str
    data: dict[str, Any]
    initial: dict[str, Any]
    arguments: str = ""
    inverse_metric: Any = None
    chains: int = 4
    build_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    """`seconds` is the lesser of wall time and CPU time per core, so a busy machine costs Stan
    nothing."""

    draws: pl.DataFrame
    seconds: float


def compiled(job: Job) -> Path:
    if "CMDSTAN" not in os.environ:
        raise SystemExit("Set CMDSTAN to the folder of a CmdStan installation.")
    source = (ROOT / "benches" / "stan" / f"{job.program}.stan").read_text()
    executable = BUILD / f"{job.program}_{_digest(source, job.build_options)}"
    if not executable.exists():
        BUILD.mkdir(exist_ok=True)
        executable.with_suffix(".stan").write_text(source)
        command = ["make", "-s", "-C", os.environ["CMDSTAN"], *job.build_options, str(executable)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return executable


def run(job: Job, seed: int = 1) -> Run:
    """One process a chain, all at once. Writing the inputs and reading the draws are not timed."""
    executable = compiled(job)
    with tempfile.TemporaryDirectory() as folder:
        inputs = {
            "data": job.data,
            "init": job.initial,
            "metric": {"inv_metric": job.inverse_metric},
        }
        for name, content in inputs.items():
            Path(folder, f"{name}.json").write_text(_json(content))
        metric = "" if job.inverse_metric is None else "metric_file=metric.json"
        commands = [
            f"method=sample {job.arguments} {metric} id={chain} random seed={seed} init=init.json "
            f"data file=data.json output file={chain}.csv refresh=0".split()
            for chain in range(1, job.chains + 1)
        ]
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        cpu, started = _children_cpu(), time.perf_counter()
        processes = [
            subprocess.Popen([executable, *words], cwd=folder, **quiet) for words in commands
        ]
        failures = [process.wait() for process in processes]
        seconds = min(time.perf_counter() - started, (_children_cpu() - cpu) / available_cores())
        if any(failures):
            raise SystemExit(f"{job.program} failed with status {failures}.")
        outputs = sorted(Path(folder).glob("*.csv"))
        draws = [pl.read_csv(path, comment_prefix="#", infer_schema=False) for path in outputs]
    return Run(pl.concat(draws).cast(pl.Float64), seconds)


def remembered(job: Job, is_fresh: bool) -> Run:
    """For runs that take minutes: the last result for these data, unless a fresh one is wanted."""
    path = BUILD / f"{compiled(job).name}_{_digest(_json(job.data), job.arguments)}.parquet"
    if is_fresh or not path.exists():
        result = run(job)
        result.draws.with_columns(seconds=result.seconds).write_parquet(path)
    table = pl.read_parquet(path)
    return Run(table.drop("seconds"), table["seconds"][0])


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _json(content: object) -> str:
    return json.dumps(content, default=lambda array: np.asarray(array).tolist())


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]
