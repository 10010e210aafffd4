"""Examples left standing by our attack and by torchattacks' PGD-40 or APGD, with the time that each takes.

    python -m benchmarks.attack [MODEL]... [--norm N] [--examples N] [--apgd] [--device cuda] [--no-peer]

Our time is the whole job with `only="attack"`: loading the model, confirming each break in onnxruntime and
writing the artefacts. The peer's is its attack alone, on our rebatched copy of the network, after a warm-up.
"""

import argparse
import importlib.util
import tempfile
from functools import partial
from pathlib import Path

import torch

from assay.schemas.limits import Limits
from assay_engine.job import Context
from assay_engine.robustness.inputs.matching import match
from assay_engine.robustness.job import assess
from assay_engine.robustness.report.verdict import NORM_NAMES
from benchmarks.harness import print_table, steadily
from benchmarks.reference_models import Reference, catalogue

CURVES = {
    "colour": {"linf": [1 / 255, 2 / 255, 4 / 255, 8 / 255], "l2": [0.125, 0.25, 0.5, 1]},
    "grey": {"linf": [0.01, 0.03, 0.05, 0.1], "l2": [0.25, 0.5, 1, 2]},
}
APGD_MODELS = ["resnet_2b", "cifar10_small"]
PEER_BATCH = {"cpu": 250, "cuda": 10_000}


class AsModule(torch.nn.Module):
    def __init__(self, network, device):
        super().__init__()
        self.network = network.to(torch.float32, device)
        # torchattacks finds the device from a parameter.
        self.anchor = torch.nn.Parameter(torch.zeros(1, device=device))

    def forward(self, x):
        logits = self.network(x)
        return logits.relu() if self.network.final_relu else logits


def ours(reference, examples, norm, curve, device):
    options = reference.options(norm=norm, eps=curve, only="attack")
    with tempfile.TemporaryDirectory() as folder:
        result = assess(reference.file, examples, options, Context(Path(folder), device=device)).result
    return [point.unknown for point in result.curve]


def pgd_40(module, x, y, norm, curve):
    import torchattacks

    torch.manual_seed(0)
    kind = torchattacks.PGD if norm == "linf" else torchattacks.PGDL2
    batches = list(zip(x.split(PEER_BATCH[x.device.type]), y.split(PEER_BATCH[x.device.type]), strict=True))
    attacks = [kind(module, eps=eps, alpha=eps / 4, steps=40) for eps in curve]
    return [sum(int(_standing(module, attack, *batch).sum()) for batch in batches) for attack in attacks]


def apgd(module, x, y, norm, curve):
    """APGD-CE, then APGD-T on what it left, from the smallest eps up."""
    import torchattacks

    counts, named = [], {"linf": "Linf", "l2": "L2"}[norm]
    for eps in curve:
        for kind in (torchattacks.APGD, torchattacks.APGDT):
            if len(x):
                standing = _standing(module, kind(module, norm=named, eps=eps, steps=100), x, y)
                x, y = x[standing], y[standing]
        counts.append(len(x))
    return counts


def _standing(module, attack, x, y):
    return (module(x).argmax(1) == y) & (module(attack(x, y)).argmax(1) == y)


def compare(reference, norm, given):
    examples = reference.examples(given.examples)
    curve = CURVES["colour" if examples.x.shape[1] == 3 else "grey"][norm]
    ours(reference, reference.examples(8), norm, curve, given.device)
    counts, seconds = steadily(partial(ours, reference, examples, norm, curve, given.device))
    row = {"Model": f"`{reference.name}`", "Norm": NORM_NAMES[norm], "Examples": len(examples.y)}
    row |= {"Assay": " ".join(map(str, counts)), "Assay, s": seconds}
    if given.no_peer:
        return row
    module = AsModule(match(reference.file, examples, reference.options(), Limits()).network(), given.device)
    x, y = (torch.tensor(array, device=given.device) for array in (examples.floats(), examples.y))
    pgd_40(module, x[:8], y[:8], norm, curve[:1])
    theirs, peer_seconds = steadily(partial(apgd if given.apgd else pgd_40, module, x, y, norm, curve))
    peer = "APGD" if given.apgd else "PGD-40"
    return row | {
        peer: " ".join(map(str, theirs)),
        f"{peer}, s": peer_seconds,
        "Speed-up": f"{peer_seconds / seconds:.1f}×",
        "Weaker by": max(0, *(count - their for count, their in zip(counts, theirs, strict=True))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--norm", choices=["l2", "linf"])
    parser.add_argument("--examples", type=int, default=500)
    parser.add_argument("--apgd", action="store_true", help="compare with APGD-CE then APGD-T")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--no-peer", action="store_true")
    given = parser.parse_args()
    if not given.no_peer and not importlib.util.find_spec("torchattacks"):
        print("torchattacks is not installed, so only Assay is timed.")
        given.no_peer = True
    names = given.models or (APGD_MODELS if given.apgd else catalogue())
    norms = [given.norm] if given.norm else ["linf", "l2"]
    print_table([compare(Reference(name), norm, given) for name in names for norm in norms])


if __name__ == "__main__":
    main()
