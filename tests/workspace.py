"""Small generated files under the names that the docs and examples use, and a shell to use them in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from assay import to_onnx
from assay.commands.demo_data import load_digits

ROOT = Path(__file__).parents[1]
FEATURES = ["age", "income", "debt", "region"]


@pytest.fixture
def workspace(tmp_path_factory, tmp_path, monkeypatch, service):
    """The current folder holds the files, and the environment points at the shared service."""
    original = tmp_path_factory.getbasetemp() / "workspace"
    if not original.exists():
        written = tmp_path_factory.mktemp("unfinished")
        write_digits(written)
        write_loans(written)
        written.rename(original)
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASSAY_URL", service.url)
    monkeypatch.setenv("ASSAY_API_KEY", service.key)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


def shell(script, **variables):
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


def write_digits(folder):
    digits = load_digits(seed=0)
    (x, y), (test_x, test_y) = digits.train, (part[:100] for part in digits.test)
    np.savez(folder / "train.npz", x=x, y=y)
    np.savez(folder / "test.npz", x=test_x, y=test_y)
    for index, (image, label) in enumerate(zip(test_x, test_y, strict=True)):
        (folder / f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / f"images/{label}/{index}.png")

    torch.manual_seed(0)
    layers = torch.nn.Flatten(), torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10)
    network, pixels = torch.nn.Sequential(*layers), torch.tensor(x) / 255
    for _ in range(300):
        network.zero_grad()
        torch.nn.functional.cross_entropy(network(pixels), torch.tensor(y)).backward()
        for parameter in network.parameters():
            parameter.data -= 0.3 * parameter.grad
    to_onnx(network, pixels[:8], folder / "model.onnx")


def applicants(rows, seed):
    """Whether a loan is repaid depends on income and debt, and neither of those on sex or race."""
    random = np.random.default_rng(seed)
    income, debt = random.normal(50, 12, rows).round(1), random.normal(20, 6, rows).round(1)
    columns = {
        "sex": random.choice(["Female", "Male"], rows),
        "race": random.choice(["Asian", "Black", "White"], rows),
        "age": random.integers(18, 75, rows),
        "income": income,
        "debt": debt,
        "region": random.choice(["north", "east", "south", "west"], rows),
        "label": (income - debt + random.normal(0, 8, rows) > 30).astype(int),
    }
    return pd.DataFrame(columns)


def credit_pipeline(classifier):
    columns = make_column_transformer((StandardScaler(), FEATURES[:3]), (OneHotEncoder(), ["region"]))
    return make_pipeline(columns, classifier)


def write_loans(folder):
    loans = applicants(5000, seed=1).assign(source=[f"vendor_{letter}" for letter in "abcde"] * 1000)
    loans.to_csv(folder / "loans.csv", index=False)
    applicants(2000, seed=2).to_csv(folder / "loans-test.csv", index=False)
    (folder / "vendors").mkdir()
    for name, rows in loans.groupby("source"):
        rows.drop(columns="source").to_csv(folder / f"vendors/{name}.csv", index=False)

    pipeline = credit_pipeline(LogisticRegression()).fit(loans[FEATURES], loans["label"])
    to_onnx(pipeline, loans[FEATURES], folder / "credit.onnx")
    decisions = applicants(6000, seed=3)
    score = pipeline.predict_proba(decisions[FEATURES])[:, 1].round(4)
    decisions.assign(
        id=decisions.index, weight=1 + decisions.index % 2, score=score, prediction=(score >= 0.5).astype(int)
    ).to_csv(folder / "decisions.csv", index=False)
