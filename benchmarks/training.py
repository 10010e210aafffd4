"""Certified and unbroken accuracy for a training budget, beside deel-torchlip."""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from assay.schemas.robustness import DEFAULT_L2_EPS, RobustnessOptions, format_eps
from assay.schemas.training import AdversarialOptions, AolOptions
from assay_engine.job import Context, InputFile
from assay_engine.robustness.job import run_robustness
from assay_engine.training.data import read_split
from assay_engine.training.job import run_adversarial, run_aol
from benchmarks.harness import print_table, timed
from benchmarks.training_data import files
from benchmarks.training_peers import train_peer

CIFAR_EPS = ["36/255"]
# The short test budgets leave time for the global bound, which gives nearly every certificate.
ROWS = {
    "fashion": AolOptions(seconds=60, test_budget=3),
    "dense": AolOptions(seconds=20, test_budget=3, preset="dense"),
    "conv": AolOptions(seconds=10, test_budget=12, preset="conv"),
    "adversarial": AdversarialOptions(seconds=60, test_budget=0.1, eps=[1]),
    "cifar-minute": AolOptions(seconds=60, test_budget=18, eps=CIFAR_EPS),
    "cifar-cpu": AolOptions(seconds=900, test_budget=35, eps=CIFAR_EPS),
    "cifar-gpu": AolOptions(seconds=300, test_budget=25, eps=CIFAR_EPS, preset="small"),
}
FASHION_ROWS = [name for name in ROWS if not name.startswith("cifar")]
PEER_SECONDS = 60
PEER_SETTINGS = {"dense": (3e-2, 2048), "conv": (1e-2, 256)}
"""Learning rate and batch size: the best of a sweep with --validate."""


def certified_row(name, trainer, seconds, epochs, clean, certified):
    row = {
        "Row": name,
        "Trained by": trainer,
        "Seconds": round(seconds),
        "Epochs": epochs,
        "Clean": 100 * clean,
    }
    return row | {f"Certified at {format_eps(eps)}": 100 * share for eps, share in certified.items()}


def aol(name, train, test, options, context):
    outcome, seconds = timed(lambda: run_aol(train, options, context, test=test))
    result = outcome.result
    certified = {point.eps: point.certified_accuracy.value for point in result.test.curve}
    figures = result.training_seconds, result.epochs, result.test.accuracy.value, certified
    row = certified_row(name, f"Assay ({result.preset})", *figures)
    return row if name in FASHION_ROWS else row | {"Whole job, s": round(seconds)}


def torchlip(name, split, settings):
    epochs, radii = train_peer(name, split, PEER_SECONDS, *(settings or PEER_SETTINGS[name]))
    assert not radii.isnan().any(), "deel-torchlip diverged: give it a lower rate with --peer-settings"
    shares = {eps: float((radii > eps).float().mean()) for eps in (0, *DEFAULT_L2_EPS)}
    return certified_row(name, "deel-torchlip", PEER_SECONDS, epochs, shares.pop(0), shares)


def adversarial(name, train, test, options, context):
    result = run_adversarial(train, options, context, test=test).result
    tested = result.test
    if test:
        # The whole attack, which within the job shares its time with the proofs.
        model = InputFile(context.output / "model.onnx", "model.onnx")
        tested = run_robustness(
            model, test, RobustnessOptions(eps=options.eps, only="attack"), context
        ).result
    return {
        "Row": name,
        "Trained by": f"Assay ({result.preset})",
        "Seconds": round(result.training_seconds),
        "Epochs": result.epochs,
        "Clean": 100 * tested.accuracy.value,
        "Unbroken at 1": 100 * tested.curve[-1].unbroken_accuracy.value,
        "Attack finished": "no" if tested.timed_out else "yes",
    }


def measure(name, arguments, scratch):
    """The row, and after it the peer's where there is one."""
    data = "fashion" if name in FASHION_ROWS else "cifar10"
    found, device = files(data, arguments.data or scratch), "cuda" if name.endswith("gpu") else "cpu"
    if not found or (device == "cuda" and not torch.cuda.is_available()):
        print(f"{name}: skipped, for want of {'a GPU' if found else data}")
        return
    train, test = found[0], None if arguments.validate else found[1]
    changes = {key: getattr(arguments, key) for key in ("seconds", "preset", "test_budget")}
    options = ROWS[name].model_copy(update={key: value for key, value in changes.items() if value})
    if name == "adversarial" and not test:
        options = options.model_copy(update={"test_budget": arguments.test_budget or 60})
    (scratch / name).mkdir()
    context = Context(scratch / name, device=device)
    yield (adversarial if name == "adversarial" else aol)(name, train, test, options, context)
    if name in PEER_SETTINGS and find_spec("deel"):
        yield torchlip(name, read_split(train, test, options, context), arguments.peer_settings)
    elif name in PEER_SETTINGS:
        print(f"{name}: no comparison, for want of deel-torchlip")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=FASHION_ROWS, help=f"of {', '.join(ROWS)}")
    parser.add_argument("--validate", action="store_true", help="judge on a split of the training data")
    parser.add_argument("--data", type=Path, help="a folder that keeps the .npz files between runs")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--preset")
    parser.add_argument("--test-budget", type=float)
    parser.add_argument("--peer-settings", nargs=2, type=json.loads, metavar=("RATE", "BATCH"))
    arguments = parser.parse_args()
    tables = {}
    with TemporaryDirectory() as scratch:
        for name in arguments.rows:
            for row in measure(name, arguments, Path(scratch)):
                tables.setdefault(tuple(row), []).append(row)
    for rows in tables.values():
        print_table(rows)


if __name__ == "__main__":
    main()
