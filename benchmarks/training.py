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

# name: data, device, options
ROWS = {
    "fashion": ("fashion", "cpu", AolOptions(seconds=60)),
    "adversarial": ("fashion", "cpu", AdversarialOptions(seconds=60, eps=[1])),
    "dense": ("fashion", "cpu", AolOptions(seconds=20, preset="dense")),
    "conv": ("fashion", "cpu", AolOptions(seconds=10, preset="conv")),
    "cifar-minute": ("cifar10", "cpu", AolOptions(seconds=60, eps=["36/255"])),
    "cifar-cpu": ("cifar10", "cpu", AolOptions(seconds=900, eps=["36/255"])),
    "cifar-gpu": ("cifar10", "cuda", AolOptions(seconds=300, eps=["36/255"], preset="small")),
}
DEFAULT_ROWS = ["fashion", "adversarial", "dense", "conv", "cifar-minute", "cifar-gpu"]
PEER_SECONDS = 60
# Learning rate and batch size: the best of a sweep with --validate.
PEER_SETTINGS = {
    ("torchlip", "dense"): (3e-2, 2048),
    ("torchlip", "conv"): (1e-2, 256),
    ("adam", "dense"): (3e-3, 1024),
    ("adam", "conv"): (1e-3, 256),
}


def ours(name, train, test, options, context):
    run = run_aol if isinstance(options, AolOptions) else run_adversarial
    outcome, seconds = timed(lambda: run(train, options, context, test=test))
    result = outcome.result
    row = {"run": f"{name} ({result.preset})", "training s": result.training_seconds, "epochs": result.epochs}
    row["clean"] = 100 * result.test.accuracy.value
    row |= {format_eps(point.eps): 100 * point.certified_accuracy.value for point in result.test.curve}
    row["unbroken"] = ", ".join(f"{100 * point.unbroken_accuracy.value:.2f}" for point in result.test.curve)
    row["by the global bound"] = ", ".join(
        f"{100 * point.proved_by.get('lipschitz', 0) / result.test.examples:.2f}"
        for point in result.test.curve
    )
    return row | {"job s": seconds, "proofs cut short": result.test.timed_out}


def attacked(model, test, options, context):
    """The whole attack, which within the job shares its time with the proofs."""
    attack = RobustnessOptions(eps=options.eps, only="attack")
    result = run_robustness(InputFile(model, model.name), test, attack, context).result
    return {"unbroken": 100 * result.curve[-1].unbroken_accuracy.value, "attack cut short": result.timed_out}


def peer(library, preset, split, settings):
    epochs, radii = train_peer(
        library, preset, split, PEER_SECONDS, *(settings or PEER_SETTINGS[library, preset])
    )
    row = {"run": f"{library} ({preset})", "training s": PEER_SECONDS, "epochs": epochs}
    columns = {"clean": 0} | {format_eps(eps): eps for eps in DEFAULT_L2_EPS}
    return row | {name: 100 * float((radii > eps).float().mean()) for name, eps in columns.items()}


def run_row(name, arguments, scratch):
    data, device, options = ROWS[name]
    found = files(data, arguments.data or scratch)
    if not found or (device == "cuda" and not torch.cuda.is_available()):
        print(f"{name}: skipped, for want of {'a GPU' if found else data}")
        return
    train, test = found[0], None if arguments.validate else found[1]
    changes = {key: getattr(arguments, key) for key in ("seconds", "preset", "test_budget")}
    options = options.model_copy(update={key: value for key, value in changes.items() if value})
    (scratch / name).mkdir()
    context = Context(scratch / name, device=device)
    print_table([ours(name, train, test, options, context)])
    if name == "adversarial" and test:
        print_table([attacked(context.output / "model.onnx", test, options, context)])
    if name not in ("dense", "conv"):
        return
    if arguments.peer == "torchlip" and not find_spec("deel"):
        print("deel-torchlip is not installed: no comparison")
        return
    print_table(
        [peer(arguments.peer, name, read_split(train, test, options, context), arguments.peer_settings)]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=DEFAULT_ROWS, help=f"of {', '.join(ROWS)}")
    parser.add_argument("--validate", action="store_true", help="judge on a split of the training data")
    parser.add_argument("--data", type=Path, help="a folder that keeps the .npz files between runs")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--preset")
    parser.add_argument("--test-budget", type=float)
    parser.add_argument("--peer", choices=["torchlip", "adam"], default="torchlip")
    parser.add_argument("--peer-settings", nargs=2, type=json.loads, metavar=("RATE", "BATCH"))
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for name in arguments.rows:
            run_row(name, arguments, Path(scratch))


if __name__ == "__main__":
    main()
