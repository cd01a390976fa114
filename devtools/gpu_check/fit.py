"""Runs `torch-ginar fit` and `evaluate` on a device and on the CPU, and compares their errors."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch_ginar.synthetic import sensor_network

from ..cost_report.tables import markdown

# Rounding sends two trainings apart, about as far as another seed does.
TOLERANCE = 0.03


def _command(*words: object) -> str:
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // 5))}
    command = [sys.executable, "-m", "torch_ginar", *map(str, words), "--quiet"]
    return subprocess.check_output(command, env=os.environ | threads, text=True)


def _fit_and_evaluate(table: Path, place: list[str], flags: list[str]) -> tuple[float, float]:
    """The mean absolute error with half the variables hidden, and the seconds that fit took."""
    with tempfile.TemporaryDirectory() as folder:
        model, started = Path(folder) / "model.ginar", time.monotonic()
        _command("fit", table, "--out", model, "--holdout", 0.2, *place, *flags)
        seconds = time.monotonic() - started
        scores = _command("evaluate", model, table, "--hide", 0.5, "--json", *place)
    rows = (row for row in json.loads(scores)["scores"] if row["step"] == "all")
    # One for the hidden half, and one for the other.
    return statistics.fmean(row["MAE"] for row in rows if row["method"] == "model"), seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--table", type=Path, help="default: a generated one, for three epochs")
    parser.add_argument("--rehearse", action="store_true", help="a tiny table, on OpenCL")
    options = parser.parse_args()
    device = ["--backend", "opencl"] if options.rehearse else ["--device", "cuda"]
    graphs = [] if options.rehearse else ["--cuda-graph"]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(6) as pool:
        table, epochs = options.table, []
        if table is None:
            table, epochs = (
                Path(folder) / "table.csv",
                ["--epochs", "1" if options.rehearse else "3"],
            )
            sensor_network(*((34, 1) if options.rehearse else (100, 14))).to_csv(table)
        runs = {
            kind: [
                pool.submit(_fit_and_evaluate, table, place, [*flags, *epochs, *more])
                for place, more in (([], []), (device, []), *([(device, graphs)] if graphs else []))
            ]
            for kind, flags in (("dense", []), ("--neighbours 32", ["--neighbours", "32"]))
        }
    rows, agree = [], True
    for kind, futures in runs.items():
        found = [future.result() for future in futures]
        rows.append([kind, *(f"{error:.4f} ({seconds:.0f} s)" for error, seconds in found)])
        agree &= all(abs(error / found[0][0] - 1) <= TOLERANCE for error, _ in found)
    header = ["MAE, half hidden", "CPU", " ".join(device), *graphs]
    options.out.write_text(f"{markdown(header, rows)}\nThe fits ran side by side.")
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
