"""Small invented bundles, and the job run on them."""

import zipfile

import numpy as np
import pandas as pd

from assay.schemas.sources import SourcesOptions
from assay_engine.job import Context, InputFile
from assay_engine.sources.job import run_sources


def loans(sizes=(500,) * 5, seed=0):
    """Sources s0, s1, ... of one distribution, in which men earn more and are repaid more often."""
    rng, rows = np.random.default_rng(seed), sum(sizes)
    male = rng.random(rows) < 0.6
    income = rng.lognormal(10 + 0.5 * male, 0.6).round(2)
    region = rng.choice(["north", "south", "east", "NA"], rows, p=[0.4, 0.3, 0.2, 0.1])
    age = rng.integers(18, 70, rows)
    logit = 2.2 * (np.log(income) - 10.5) + (age - 44) / 15 + (region == "north") - 0.4
    return pd.DataFrame(
        {
            "sex": np.where(male, "Male", "Female"),
            "age": age,
            "income": income,
            "region": region,
            "repaid": (logit + rng.logistic(size=rows) > 0).astype(int),
            "source": np.repeat([f"s{index}" for index in range(len(sizes))], sizes),
        }
    )


def flipped(frame, *sources, label="repaid"):
    return frame.assign(**{label: frame[label].where(~frame["source"].isin(sources), 1 - frame[label])})


def saved(frame, folder, name="bundle.csv"):
    frame.to_csv(folder / name, index=False)
    return InputFile(folder / name, name)


def zipped(files, folder):
    with zipfile.ZipFile(folder / "bundle.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return InputFile(folder / "bundle.zip", "bundle.zip")


def context_in(folder, seed=0):
    (folder / "out").mkdir(exist_ok=True)
    return Context(folder / "out", seed=seed)


def audited(data, folder, **options):
    if isinstance(data, pd.DataFrame):
        data = saved(data, folder)
        options = {"label": "repaid", "protected": "sex", "source_column": "source", **options}
    return run_sources(data, SourcesOptions(**options), context_in(folder))


def having(outcome, status):
    return [source.name for source in outcome.result.sources if source.status == status]
