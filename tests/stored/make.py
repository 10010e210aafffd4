"""`python -m tests.stored.make NAME` saves what today's code stores, for every later release to open."""

import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from assay.service import embedded
from assay_store.backup import back_up
from assay_store.settings import Settings
from assay_store.store import open_store
from tests.service.calls import Project


def loans():
    random = np.random.default_rng(0)
    income, group = random.normal(size=900), random.integers(2, size=900)
    score = 1 / (1 + np.exp(-2 * income - group / 2))
    repaid = (random.random(900) < score) != (np.arange(900) < 180)
    rows = (f"s{i // 180},{'ab'[group[i]]},{income[i]:.2f},{score[i]:.2f},{repaid[i]:d}" for i in range(900))
    return "\n".join(["source,group,income,score,repaid", *rows]).encode()


def fill(project):
    table = {"dataset_id": project.upload(loans(), "loans.csv"), "label": "repaid"}
    bundle = table | {"source_column": "source", "protected": "group", "ignore": ["score"]}
    scores = {"protected": ["group"], "score": "score", "threshold": 0.5, "max_gap": {"equalized_odds": 0.1}}
    for request in (
        project.robustness() | {"min_certified": 0.5},
        {"kind": "sources", "fail_on_rejected": True} | bundle,
        {"kind": "fairness"} | table | scores,
        {"kind": "train", "method": "fair"} | bundle,
        project.training(epochs=2),
        project.training(epochs=2, method="adversarial", eps=[0.1]),
    ):
        project.report(project.submit(request))
    project.ended(project.submit(project.fairness(prediction="missing")))


if __name__ == "__main__":
    target = Path(__file__).with_name(sys.argv[1])
    target.mkdir()
    with TemporaryDirectory() as name:
        home = Path(name)
        with embedded(home=home) as (url, key):
            fill(Project(url, key))
        with open_store(Settings(home=home)) as store:
            back_up(store, target / "backup.zip")
        with zipfile.ZipFile(target / "home.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for file in [*home.glob("assay.db*"), *home.glob("blobs/*/*")]:
                archive.write(file, file.relative_to(home))
