"""Whole processes: the command line beside the imports that a Bayesian fit cannot avoid."""

import os
import sys
import tempfile

from benches.harness import data_file, print_table, process_seconds


def main() -> None:
    records = data_file("molt/sanderlings.csv")
    fit = [sys.executable, "-m", "phenomolt", "fit", records, "--date", "Day", "--score", "MIndex"]
    fit += ["--type", "2"]
    imports = process_seconds([sys.executable, "-c", "import jax, blackjax, polars"])
    seconds = {
        "import jax, blackjax, polars": imports,
        "phenomolt fit": process_seconds(fit),
        "phenomolt fit --method ml": process_seconds([*fit, "--method", "ml"]),
    }
    with tempfile.NamedTemporaryFile() as not_a_folder:
        os.environ["PHENOMOLT_CACHE_DIR"] = not_a_folder.name
        seconds["phenomolt fit, compiling the sampler"] = process_seconds(fit, repeats=3)
    print_table(
        [{"process": name, "seconds": s, "× imports": s / imports} for name, s in seconds.items()]
    )


if __name__ == "__main__":
    main()
