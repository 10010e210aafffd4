"""Whole jobs on public models. Expected counts are those of the margin lemma and of other verifiers."""

import pandas as pd
import pytest

from assay_engine.job import Context
from assay_engine.robustness.job import assess
from benchmarks.reference_models import Reference
from tests.needs import reference
from tests.verification.networks import DEVICES

L2 = ["36/255", "72/255", "108/255", "1"]


def run(folder, name, device="cpu", *, limit, **options):
    """The curve, and each (example, eps) pair's status."""
    reference(f"models/{name}.onnx")
    model, examples = Reference(name), Reference(name).examples(limit)
    folder.mkdir(exist_ok=True)
    outcome = assess(
        model.file,
        examples,
        model.options(budget=86_400, branch=False, **options),
        Context(folder, device=device),
    )
    return [point.certified for point in outcome.result.curve], pd.read_csv(folder / "examples.csv").status


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("lip_mnist_mlp_gnp_acc92", [878, 851, 824, 654]),
        ("lip_mnist_cnn_gnp_acc91", [854, 833, 804, 659]),
        ("lip_cifar_cnn_gnp_acc62", [485, 350, 250, 33]),
        ("fashion_aol_conv", [802]),
    ],
)
def test_lipschitz_networks_reach_the_lemma_and_withstand_the_attack(tmp_path, name, least):
    eps = L2[: len(least)]
    counts, proved = run(tmp_path / "certify", name, eps=eps, limit=1000, only="certify")
    assert all(count >= floor - 2 for count, floor in zip(counts, least, strict=True)), counts
    _, attacked = run(tmp_path / "attack", name, eps=eps, limit=100, only="attack")
    assert (attacked == "broken").any()
    assert not ((proved[: len(attacked)] == "certified") & (attacked == "broken")).any()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "limit", "norm", "eps", "least"),
    [
        ("mnist-net_256x2", 500, "l2", [0.25, 0.5], [310, 56]),
        ("mnist-net_256x2", 500, "linf", [0.01, 0.02, 0.03], [463, 343, 154]),
        ("fashion_cnn_plain", 200, "l2", L2[:3], [140, 47, 14]),
        ("cifar_base_kw", 100, "l2", ["18/255", "36/255"], [60, 5]),  # CROWN has 51 of the 69 unbroken.
        ("cifar_base_kw", 100, "linf", ["1/255", "2/255"], [68, 54]),
    ],
)
def test_ordinary_networks_reach_the_published_methods(tmp_path, name, limit, norm, eps, least, device):
    counts, _ = run(tmp_path, name, device, norm=norm, eps=eps, limit=limit, only="certify")
    assert all(count >= floor for count, floor in zip(counts, least, strict=True)), counts


@pytest.mark.parametrize("device", DEVICES)
def test_a_residual_network_is_certified_in_l2_where_crown_proves_next_to_nothing(tmp_path, device):
    (count,), status = run(tmp_path, "resnet_2b", device, eps=["18/255"], limit=2)
    assert count >= (status == "unknown").sum()
    assert count > 0
