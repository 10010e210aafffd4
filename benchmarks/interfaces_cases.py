"""Generated inputs for `benchmarks.interfaces`. The large one of each pair has ten times the rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

SMALL_ROWS = {
    "robustness": 100,
    "sources": 20_000,
    "fairness": 100_000,
    "aol": 1_000,
    "adversarial": 300,
    "fair": 10_000,
}


@dataclass(frozen=True)
class Case:
    handler: str
    rows: int
    data: Path
    options: dict
    model: Path | None = None


def make_case(handler, rows, folder):
    folder = folder / f"{handler}-{rows}"
    folder.mkdir()
    if handler in ("robustness", "aol", "adversarial"):
        x, y = textures(rows, seed=1)
        np.savez(folder / "data.npz", x=x, y=y)
        if handler == "robustness":
            return Case(
                handler, rows, folder / "data.npz", {"eps": [0.05, 0.5], "branch": False}, trained_cnn(folder)
            )
        return Case(handler, rows, folder / "data.npz", {"eps": [0.25], "epochs": 2, "holdout": 0.1})
    table = claims(rows)
    options = {"label": "approved", "protected": "sex", "source_column": "office"}
    if handler == "fairness":
        options = {"label": "approved", "protected": ["sex", "region"], "score": "risk", "threshold": 0.5}
    table.to_csv(folder / "data.csv", index=False)
    return Case(handler, rows, folder / "data.csv", options)


def textures(rows, seed):
    """Noisy 16×16 stripes in six directions."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 6, rows)
    angle, phase = (y * np.pi / 6)[:, None, None], random.uniform(0, 1.5, (rows, 1, 1))
    across, down = np.meshgrid(np.arange(16), np.arange(16))
    stripes = np.sin(0.8 * (across * np.cos(angle) + down * np.sin(angle)) + phase)
    pixels = 128 + 25 * stripes + random.normal(0, 40, stripes.shape)
    return pixels.clip(0, 255).astype(np.uint8)[:, None], y


def trained_cnn(folder):
    import torch
    from torch import nn

    from assay import to_onnx

    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 8, 4, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(72, 6))
    x, y = map(torch.tensor, textures(4_000, seed=2))
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for batch in torch.randint(len(x), (200, 64)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x[batch] / 255), y[batch]).backward()
        optimiser.step()
    torch.save(network, folder / "model.pt")  # For the peer.
    return to_onnx(network, x[:8] / 255, folder / "model.onnx")


def claims(rows):
    """Insurance claims from twelve offices."""
    random = np.random.default_rng(3)
    amount, tenure = random.lognormal(7, 1, rows), random.integers(0, 30, rows)
    risk = 1 / (1 + np.exp(np.log(amount) - 6 - tenure / 15))
    columns = {
        "office": random.choice([f"office {number}" for number in range(12)], rows),
        "sex": random.choice(["Female", "Male"], rows),
        "region": random.choice(["north", "east", "south", "west"], rows),
        "amount": amount.round(2),
        "tenure": tenure,
        "risk": risk.round(4),
        "approved": (random.random(rows) < risk).astype(int),
    }
    return pd.DataFrame(columns)
