"""The script that a user would write with a peer, for each case of `benchmarks.interfaces`.

Each reads the case's files and imports nothing of Assay. None does all that Assay's job does: there are no
intervals, no confirmation of proofs or breaks, no export and no report.
"""

from collections.abc import Callable
from importlib import import_module
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import timed

CROWN_BATCH = 20
"""About its fastest on this network."""


def _images(folder):
    import torch

    with np.load(folder / "data.npz") as arrays:
        return torch.tensor(arrays["x"]) / 255, torch.tensor(arrays["y"])


def _pgd_40(network, x, y, eps):
    from torchattacks import PGDL2

    return (network(PGDL2(network, eps, eps / 4, 40)(x, y)).argmax(1) == y).sum()


def robustness(folder):
    import torch
    from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm

    network, (x, y) = torch.load(folder / "model.pt", weights_only=False).eval(), _images(folder)
    bounded = BoundedModule(network, x[:1])
    rivals = torch.stack([(own - torch.eye(6))[own == 0] for own in torch.eye(6)])
    for eps in (0.05, 0.5):
        with torch.no_grad():
            for images, labels in zip(x.split(CROWN_BATCH), y.split(CROWN_BATCH), strict=True):
                ball = BoundedTensor(images, PerturbationLpNorm(norm=2, eps=eps))
                bounded.compute_bounds((ball,), C=rivals[labels], method="CROWN", bound_upper=False)
        _pgd_40(network, x, y, eps)


def _train(network, folder, perturb=lambda x, y: x):
    """Two epochs in batches of Assay's size, and the held-out tenth."""
    import torch

    x, y = _images(folder)
    held = len(x) // 10
    batch = 1 << int(np.log2(max(32, (len(x) - held) // 16)))
    optimiser = torch.optim.Adam(network.parameters())
    for _ in range(2):
        for rows in (held + torch.randperm(len(x) - held)).split(batch):
            loss = torch.nn.functional.cross_entropy(network(perturb(x[rows], y[rows])), y[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return x[:held], y[:held]


def _dense(linear, activation, hidden):
    from torch import nn

    layers = [layer for _ in range(hidden) for layer in (linear(256, 256), activation())]
    return nn.Sequential(nn.Flatten(), *layers, linear(256, 6))


def aol(folder):
    from deel.torchlip import GroupSort2, SpectralLinear

    network = _dense(SpectralLinear, GroupSort2, 3)
    network(_train(network, folder)[0]).topk(2)


def adversarial(folder):
    from torch import nn
    from torchattacks import PGDL2

    network = _dense(nn.Linear, nn.ReLU, 2)
    _pgd_40(network, *_train(network, folder, PGDL2(network, 0.25, 0.2, 3)), 0.25)


def _claims(folder):
    import pandas as pd

    return pd.read_csv(folder / "data.csv", engine="pyarrow")


def _features(table):
    import pandas as pd

    features = pd.get_dummies(table.drop(columns=["approved", "office"]), dtype=float)
    return ((features - features.mean()) / features.std()).to_numpy()


def sources(folder):
    """Discrepancy alone, one of FLEA's three distances: a classifier for each pair, one side flipped."""
    from sklearn.linear_model import LogisticRegression

    table = _claims(folder)
    x, y = _features(table), table["approved"].to_numpy()
    for first, second in combinations(table.groupby("office").indices.values(), 2):
        pair = np.vstack([x[first], x[second]]), np.concatenate([y[first], 1 - y[second]])
        LogisticRegression().fit(*pair).score(*pair)


def fairness(folder):
    from aequitas.group import Group

    table = _claims(folder)
    table = table.astype({"sex": object, "region": object}).assign(score=(table["risk"] >= 0.5).astype(int))
    Group().get_crosstabs(table, attr_cols=["sex", "region"], score_col="score", label_col="approved")


def fair(folder):
    from fairlearn.postprocessing import ThresholdOptimizer
    from sklearn.linear_model import LogisticRegression

    table = _claims(folder)
    x, y, sex, held = _features(table), table["approved"], table["sex"], len(table) // 5
    model = ThresholdOptimizer(estimator=LogisticRegression())
    model.fit(x[held:], y[held:], sensitive_features=sex[held:])
    model.predict(x[:held], sensitive_features=sex[:held])


class Peer(NamedTuple):
    name: str
    script: Callable[[Path], None]
    modules: list[str]
    """Imported before the clock starts. Making a torch optimiser would import `torch._dynamo`."""


PEERS = {
    peer.script.__name__: peer
    for peer in [
        Peer("auto_LiRPA and torchattacks", robustness, ["auto_LiRPA", "torchattacks"]),
        Peer("deel-torchlip", aol, ["deel.torchlip", "torch._dynamo"]),
        Peer("torchattacks", adversarial, ["torchattacks", "torch._dynamo"]),
        Peer("scikit-learn, per pair", sources, ["pandas", "pyarrow.csv", "sklearn.linear_model"]),
        Peer("Aequitas", fairness, ["aequitas.group", "pyarrow.csv"]),
        Peer("Fairlearn", fair, ["fairlearn.postprocessing", "pyarrow.csv", "sklearn.linear_model"]),
    ]
}


def peer_process(handler, folder):
    """Print the script's seconds after its imports."""
    for module in PEERS[handler].modules:
        import_module(module)
    print(timed(lambda: PEERS[handler].script(Path(folder)))[1])
