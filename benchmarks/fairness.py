"""The fairness audit's speed and memory, beside Fairlearn and Aequitas where they are installed.

python -m benchmarks.fairness [engine] [command] [memory]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import csv

from assay.schemas.fairness import FairnessOptions
from assay_engine.data.table.reading import read_table
from assay_engine.fairness.job import audit_table
from assay_engine.job import Context, InputFile
from benchmarks.harness import REFERENCE_DATA, print_table, timed

RACES = ["African-American", "Caucasian", "Hispanic", "Other", "Asian", "Native American"]
PREDICTIONS = "--label label --prediction prediction --protected race --protected sex"
SCORES = "--label label --score score --threshold 0.5 --protected race --protected sex"
GATE = " --max-gap demographic_parity=0.01"


def applicants(rows, seed=0):
    rng = np.random.default_rng(seed)
    race = rng.choice(6, rows, p=[0.5, 0.33, 0.09, 0.05, 0.02, 0.01])
    score = rng.beta(2 + race / 10, 3).round(6)
    return pa.table(
        {
            "id": np.arange(rows) + seed * rows,
            "race": pa.array(RACES).take(race),
            "sex": pa.array(["Female", "Male"]).take(rng.integers(2, size=rows)),
            "age": rng.integers(18, 80, rows),
            "income": rng.lognormal(10, 0.5, rows).round(2),
            "region": pa.array([f"region {number}" for number in range(40)]).take(
                rng.integers(40, size=rows)
            ),
            "score": score,
            "label": (rng.random(rows) < score).astype(int),
            "prediction": (score >= 0.5).astype(int),
        }
    )


def write_millions(path, millions):
    with csv.CSVWriter(path, applicants(1).schema) as writer:
        for seed in range(millions):
            writer.write(applicants(10**6, seed))
    return path


def fairlearn_rates(frame):
    from fairlearn import metrics
    from sklearn.metrics import accuracy_score, precision_score

    rates = [metrics.selection_rate, metrics.true_positive_rate, metrics.false_positive_rate]
    found = metrics.MetricFrame(
        metrics={rate.__name__: rate for rate in (*rates, precision_score, accuracy_score)},
        y_true=frame["label"],
        y_pred=frame["prediction"],
        sensitive_features=frame["race"],
    )
    return found.difference()["false_positive_rate"]


def aequitas_rates(frame):
    from aequitas.group import Group

    counts = Group().get_crosstabs(frame, attr_cols=["race"], score_col="prediction", label_col="label")[0]
    return np.ptp(counts["fpr"])


def engine(folder):
    """A million rows: first as each tool's reader leaves them in memory, then with the reading."""
    path = folder / "three.csv"
    csv.write_csv(applicants(10**6).select(["race", "label", "prediction"]), path)
    options = FairnessOptions(label="label", prediction="prediction", protected=["race"], favourable="1")
    context = Context(folder)
    table, reading = timed(lambda: read_table(InputFile(path, path.name), options, context.limits), 5)
    outcome, ours = timed(lambda: audit_table(table, options, context), 9)
    gap = np.ptp([group.rates["false_positive_rate"].value for group in outcome.result.attributes[0].groups])

    ours_in_all = ours + reading
    times = {"Assay, with intervals": (ours, reading)}
    frame, reading = min(
        (
            timed(partial(pd.read_csv, path, dtype={"race": object}, engine=name), 5)
            for name in ("c", "pyarrow")
        ),
        key=lambda read: read[1],
    )
    for package, peer, repeats in [("Aequitas", aequitas_rates, 9), ("Fairlearn", fairlearn_rates, 1)]:
        if not find_spec(package.lower()):
            print(f"{package} is not installed.")
            continue
        peer(frame[:1000])
        theirs, seconds = timed(partial(peer, frame), repeats)
        assert abs(theirs - gap) < 1e-12
        times[f"{package} {version(package)}, no intervals"] = seconds, reading
    print_table(
        [
            {
                "Tool": name,
                "Seconds": seconds,
                "Times Assay's": seconds / ours,
                "Seconds with reading the CSV": seconds + reading,
                "Times Assay's, with reading": (seconds + reading) / ours_in_all,
            }
            for name, (seconds, reading) in times.items()
        ]
    )


def run_command(folder, path, arguments):
    """The command's seconds, and the most memory that all of its processes held at once."""
    environment = {name: value for name, value in os.environ.items() if name != "ASSAY_URL"}
    command = [Path(sys.executable).with_name("assay"), "fairness", path, *arguments.split()]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        command,
        env=environment | {"ASSAY_HOME": str(folder / "home"), "PYTHONFAULTHANDLER": "1"},
        stdout=subprocess.DEVNULL,
        stderr=(folder / "stderr").open("w"),
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(
                peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
            )
        with suppress(psutil.TimeoutExpired):
            process.wait(0.05)
    assert process.returncode in (0, 1, 4), (folder / "stderr").read_text()
    return time.perf_counter() - start, peak


def commands(folder, cases, repeats):
    lines = []
    for name, path, arguments in cases:
        seconds, peak = np.median([run_command(folder, path, arguments) for _ in range(repeats)], axis=0)
        lines.append(
            {"Whole embedded command": name, "Seconds": round(seconds, 2), "Peak MB": int(peak / 1e6)}
        )
    print_table(lines)


def command(folder):
    million = write_millions(folder / "million.csv", 1)
    compas = "--label two_year_recid --score decile_score --threshold 5 --protected race --protected sex"
    cases = [
        ("COMPAS, scores", REFERENCE_DATA / "tables/compas.csv", compas),
        ("1 million rows, predictions", million, PREDICTIONS),
        ("1 million rows, scores and a gate", million, SCORES + GATE),
    ]
    commands(folder, cases, 3)


def memory(folder):
    path = write_millions(folder / "ten_million.csv", 10)
    cases = [
        ("10 million rows, predictions", path, PREDICTIONS),
        ("10 million rows, scores and a gate", path, SCORES + GATE),
    ]
    commands(folder, cases, 1)


if __name__ == "__main__":
    parts = {"engine": engine, "command": command, "memory": memory}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
