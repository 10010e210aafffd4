"""The reference models, against figures from onnxruntime, the margin lemma and torchattacks."""

import numpy as np
import pytest
import torch

from assay.schemas.limits import Limits
from assay_engine.robustness.inputs.matching import match
from assay_engine.robustness.plan import Plan
from benchmarks.reference_models import Reference, catalogue
from tests.needs import reference
from tests.robustness.jobs import run_reference

# Of the first 1,000, at the default eps, by the lemma with the Lipschitz constant of their design.
LEMMA = {
    "lip_mnist_mlp_gnp_acc92": [878, 851, 824, 654],
    "lip_mnist_cnn_gnp_acc91": [854, 833, 804, 659],
    "lip_cifar_cnn_gnp_acc62": [485, 350, 250, 33],
}
CURVES = {"linf": ["1/255", "2/255", "4/255", "8/255"], "l2": [0.125, 0.25, 0.5, 1]}
# Of the first 500, left standing by torchattacks 3.5.1: PGD-40, and APGD-CE then APGD-T.
PEER = {
    ("resnet_2b", "linf"): ([328, 300, 212, 95], [324, 290, 199, 77]),
    ("resnet_2b", "l2"): ([312, 254, 133, 18], [303, 236, 114, 9]),
    ("cifar10_small", "linf"): ([207, 115, 39, 2], [199, 102, 29, 0]),
    ("cifar10_small", "l2"): ([215, 127, 42, 2], [207, 111, 30, 2]),
}


@pytest.fixture
def global_bound_only(monkeypatch):
    """The later methods only add to what it proves, and take far longer."""
    stages = Plan._stages
    monkeypatch.setattr(Plan, "_stages", lambda plan: stages(plan)[:1])


def test_every_model_classifies_as_onnxruntime_does():
    reference("models.json")
    for name, about in catalogue().items():
        model = Reference(name)
        examples = model.examples(1000)
        matched = match(model.file, examples, model.options(), Limits())
        ours = matched.network().to(torch.float32)(torch.tensor(examples.floats())).argmax(1).numpy()
        for predicted in (ours, matched.judge(examples.floats())[0]):
            assert abs((predicted == examples.y).sum() - about["correct_of_first_1000"]) <= 1, name


@pytest.mark.usefixtures("global_bound_only")
@pytest.mark.parametrize(("name", "lemma"), LEMMA.items())
def test_lipschitz_models_reach_the_lemma_and_hold(name, lemma):
    proofs, attack = (run_reference(name, 1000, only=only) for only in ("certify", "attack"))
    assert (proofs.certified >= np.array(lemma) - 2).all()
    assert not ((proofs.status == "certified") & (attack.status == "broken")).any()


@pytest.mark.usefixtures("global_bound_only")
def test_aol_model():
    assert run_reference("fashion_aol_conv", 1000, only="certify", eps=["36/255"]).certified[0] >= 800


@pytest.mark.parametrize(("name", "norm"), PEER)
def test_attack_beside_the_peers(name, norm):
    standing = run_reference(name, 500, only="attack", norm=norm, eps=CURVES[norm]).standing
    pgd, apgd = np.array(PEER[name, norm])
    assert (standing <= pgd + 1).all()
    assert (standing <= apgd + 0.015 * 500).all()


def test_guard_finds_what_a_flat_margin_hides():
    """PGD-40 leaves 173 and 26. Skipping by the margin alone leaves about 200 and 70."""
    standing = run_reference("ffnnSIGMOID__Point_6x200", 500, only="attack", eps=[1, 2]).standing
    assert (standing <= [173, 26]).all()
