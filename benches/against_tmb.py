"""Crossed group effects, beside TMB's Laplace fit: `python -m benches.against_tmb`.

It needs `Rscript` with the package TMB, such as conda-forge's r-tmb. TMB starts at the truth, and
is charged neither for compiling nor for merging records. Its run is remembered until `--fresh`.
"""

import shutil
import statistics
import subprocess
import sys
import time

import polars as pl

import phenomolt as ph
from benches.cases import CASES
from benches.harness import BUILD, ROOT, print_table

NAMES = ["start", "duration", "sd", "start:sd(1|season)", "start:sd(1|site)"]
AGREEMENT = 0.05


def run_tmb(records: pl.DataFrame) -> str:
    folder = BUILD / "tmb"
    shutil.copytree(ROOT / "benches" / "tmb", folder, dirs_exist_ok=True)
    records = records.with_columns(pl.col("season", "site").cast(pl.String).rank("dense") - 1)
    is_scored = pl.col("score").is_between(0, 1, closed="none")
    is_new = pl.col("score").cast(pl.Int8).alias("is_new")
    ends = records.filter(~is_scored).group_by("season", "site", is_new, "day").len("count")
    ends.write_csv(folder / "ends.csv")
    day, score = (pl.col(name) - pl.col(name).mean() for name in ("day", "score"))
    records.filter(is_scored).group_by("season", "site").agg(
        pl.len(),
        pl.col("day", "score").mean(),
        days=day.dot(day),
        both=day.dot(score),
        scores=score.dot(score),
    ).write_csv(folder / "scores.csv")
    return subprocess.check_output(["Rscript", "fit.R"], cwd=folder, text=True).splitlines()[-1]


def main() -> None:
    case, kept = CASES["groups"], BUILD / "tmb.txt"
    records = case.load()
    if "--fresh" in sys.argv or not kept.exists():
        kept.write_text(run_tmb(records))
    seconds, log_likelihood, *numbers = map(float, kept.read_text().split())
    times, columns = [{"fit": "TMB", "CPU s": seconds}], {"TMB": (numbers[:5], numbers[5:])}
    for method in ("ml", "bayes"):
        spent = []
        for seed in range(4):
            started = time.process_time()
            fit = ph.fit(records, **case.arguments, method=method, seed=seed, progress=False)
            spent.append(time.process_time() - started)
        ours = statistics.median(spent[1:])
        times.append({"fit": method, "CPU s": ours, "×": seconds / ours})
        summary = pl.DataFrame({"parameter": NAMES}).join(
            fit.summary(), "parameter", maintain_order="left"
        )
        columns[method] = summary["estimate"].to_list(), summary["std_error"].to_list()
        if method == "ml":
            print(f"Log-likelihoods: {fit.log_likelihood:.3f}, and TMB's {log_likelihood:.3f}\n")
    print_table(times)
    print()
    print_table(
        [
            {"parameter": name} | {x: f"{v[at]:.3f} ± {e[at]:.3f}" for x, (v, e) in columns.items()}
            for at, name in enumerate(NAMES)
        ]
    )
    if max(abs(a - b) for a, b in zip(numbers, columns["ml"][0], strict=False)) > AGREEMENT:
        raise SystemExit(f"The maxima differ by more than {AGREEMENT} days.")


if __name__ == "__main__":
    main()
