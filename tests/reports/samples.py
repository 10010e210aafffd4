"""A report of each kind, in which every text that a user chooses is `name`."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from assay.schemas.fair_training import FairOptions
from assay.schemas.fairness import FairnessOptions
from assay.schemas.kinds import AnyReport
from assay.schemas.sources import SourcesOptions
from assay_engine.fairness.job import run_fairness
from assay_engine.job import Context, InputFile
from assay_engine.sources.job import run_sources
from assay_engine.training.fair.job import run_fair

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


def report(kind, result, name="plain", checks=(), **fields):
    file = {"name": name, "size": 1234, "sha256": "ab" * 32}
    envelope = {
        "job_id": "job_01",
        "kind": kind,
        "verdict": checks[0]["verdict"] if checks else None,
        "headline": f"Found {name}.",
        "checks": checks,
        "notes": [name],
        "seconds": 1.5,
        "result": result,
        "artefacts": [file],
        "inputs": {"dataset": file},
        "parameters": {"label": name, "eps": [36 / 255]},
        "seed": 7,
        "versions": {"assay": "0.1.0"},
        "device": "cpu",
        "created_at": datetime(2026, 1, 2, tzinfo=UTC),
    }
    return TypeAdapter(AnyReport).validate_python(envelope | fields)


def robustness(name="plain"):
    def share(value):
        return {"value": value, "low": value - 0.1, "high": value + 0.1}

    counts = {"eps": 36 / 255, "certified": 50, "unknown": 20, "broken": 10, "misclassified": 20}
    shares = {"certified_accuracy": share(0.5), "unbroken_accuracy": share(0.7)}
    totals = {"examples": 100, "correct": 80, "accuracy": share(0.8)}
    images = dict.fromkeys(["original_png", "adversarial_png", "difference_png"], PIXEL)
    return totals | {
        "norm": "l2",
        "lipschitz_bound": 1.00001,
        "curve": [counts | shares | {"proved_by": {"lipschitz": 50}}],
        "classes": [totals | {"label": 0, "name": name, "curve": [counts]}],
        "threat_model": "Any small change.",
        "model": {
            "input_shape": [4],
            "classes": 2,
            "parameters": 10,
            "layers": {"Dense": 1},
            "precision": "float32",
        },
        "gallery": [images | {"index": 3, "label": name, "predicted": name, "distance": 0.1}],
    }


def training(name="plain"):
    return {
        "method": "aol",
        "preset": "dense",
        "train_examples": 400,
        "held_out": "split",
        "epochs": 2,
        "steps": 8,
        "training_seconds": 1,
        "batch_size": 100,
        "learning_rate": 0.1,
        "augment": "none",
        "input_shape": [4],
        "class_names": [name],
        "learning_curve": [{"epoch": n, "seconds": n, "loss": 1 / n, "accuracy": 0.4 * n} for n in (1, 2)],
        "test": robustness(name),
    }


def audited(run, folder, options, name="plain", groups=2, sources=4, rows=1200):
    random = np.random.default_rng(0)
    score = random.random(rows).round(2)
    columns = {
        "group": [f"{name}{row % groups}" for row in range(rows)],
        "source": [f"{name}{row * sources // rows}" for row in range(rows)],
        "score": score,
        "label": (random.random(rows) < score).astype(int),
        "grade": random.integers(0, 3, rows),
        "guess": random.integers(0, 3, rows),
    }
    pd.DataFrame(columns).to_csv(folder / "table", index=False)
    return run(InputFile(folder / "table", name), options, Context(folder)).result


def fairness(folder, name="plain", groups=2, rows=1200, **options):
    usual = {
        "label": "label",
        "score": "score",
        "threshold": 0.5,
        "favourable": "1",
        "max_gap": {"accuracy": 0.01},
    }
    return audited(
        run_fairness,
        folder,
        FairnessOptions(protected=["group"], **options or usual),
        name,
        groups,
        rows=rows,
    )


def sources(folder, name="plain", count=4, rows=1200, **options):
    chosen = SourcesOptions(label="label", source_column="source", **options)
    return audited(run_sources, folder, chosen, name, sources=count, rows=rows)


def fair_training(folder, name="plain"):
    return audited(
        run_fair, folder, FairOptions(label="label", protected="group", source_column="source"), name
    )
