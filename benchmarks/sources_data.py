"""Tables for the source-trust benchmarks, and random bundles drawn from them."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from assay.schemas.limits import Limits
from assay.schemas.sources import SourcesOptions
from assay_engine.data.bundles import Bundle
from assay_engine.data.table.table import Table
from assay_engine.sources.features.prepared import prepare
from assay_engine.sources.features.sample import Sample, bounds_of
from benchmarks.harness import REFERENCE_DATA


def sample_of(frame, label, protected=None, source=None):
    """The frame as the audit encodes it. Without a `source` column, its rows are dealt into three sources."""
    if source is None:
        codes, names = np.arange(len(frame)) * 3 // len(frame), "abc"
        frame = frame.sample(frac=1, random_state=0)
    else:
        codes, names = pd.factorize(frame[source], sort=True)
        frame = frame.drop(columns=source)
    arrow = pa.Table.from_pandas(frame, preserve_index=False)
    columns = {
        name: column.cast(pa.string()) if pa.types.is_large_string(column.type) else column
        for name, column in zip(arrow.column_names, arrow.columns, strict=True)
    }
    bundle = Bundle(tuple(names), codes.astype(np.int32), Table("table", columns, len(frame)))
    return prepare(bundle, SourcesOptions(label=label, protected=protected), Limits()).sample


def compas():
    return pd.read_csv(REFERENCE_DATA / "tables/compas_quarters.csv")


def adult():
    return pd.read_csv(REFERENCE_DATA / "tables/adult.csv.gz")


def adult_as_published():
    """The features of the FLEA paper."""
    frame = adult()
    return frame[["workclass", "education", "race", "sex", "income"]].assign(
        country=np.where(frame["native-country"] == "United-States", "US", "other"),
        age=[f"band {band}" for band in np.digitize(frame["age"], [25, 35, 45, 55, 65])],
        hours=[f"band {band}" for band in np.digitize(frame["hours-per-week"], [20, 30, 40], right=True)],
    )


def awkward(rows=8_000):
    """Heavy tails, rare categories, missing values, a rare class among six, and four groups."""
    rng = np.random.default_rng(0)
    group = rng.choice(4, rows, p=[0.6, 0.3, 0.09, 0.01])
    numbers = rng.standard_t(1.5, (rows, 5)) + group[:, None] * 0.4
    town = np.minimum(rng.zipf(1.4, rows), 400)
    logits = np.tanh(numbers[:, :3]) @ rng.normal(size=(3, 6)) * 1.5 + np.log([40, 30, 15, 10, 4, 0.3])
    logits[:, 1] += town % 2 + 0.3 * group
    frame = pd.DataFrame(numbers, columns=list("abcde")).assign(
        amount=np.where(rng.random(rows) < 0.97, 0, rng.lognormal(8, 2, rows)),
        sparse=np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
        town=[f"town {code}" for code in town],
        constant=1,
    )
    return frame.assign(group=group, label=(logits + rng.gumbel(size=logits.shape)).argmax(1))


def rare_positives(rows=10_000):
    """Correlated measurements, of which 1.5% are positive."""
    rng = np.random.default_rng(1)
    numbers = rng.normal(size=(rows, 6)) @ rng.normal(size=(6, 20)) + rng.normal(size=(rows, 20))
    risk = numbers[:, 0] / numbers[:, 0].std() + 0.6 * rng.normal(size=rows)
    frame = pd.DataFrame(np.exp(numbers / 2)).add_prefix("v")
    return frame.assign(
        group=(rng.random(rows) < 0.2).astype(int), label=(risk > np.quantile(risk, 0.985)) * 1
    )


def bundled(name):
    """A table that scikit-learn ships."""
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")(as_frame=True).frame


RATIOS = {"equal": 1, "30:1": 30}
TABLES = {
    "compas": lambda: sample_of(compas().drop(columns="quarter"), "two_year_recid", "sex"),
    "adult": lambda: sample_of(adult_as_published(), "income", "sex"),
    "adult, all columns, by race": lambda: sample_of(adult().head(12_000), "income", "race"),
    "digits": lambda: sample_of(bundled("digits"), "target"),
    "breast cancer": lambda: sample_of(bundled("breast_cancer"), "target"),
    "awkward": lambda: sample_of(awkward(), "label", "group"),
    "rare positives": lambda: sample_of(rare_positives(), "label", "group"),
}


@cache
def table(name):
    return TABLES[name]()


def _one_thread():
    threadpool_limits(1)
    pa.set_cpu_count(1)


def on_each_core(function, cases):
    """{case: function(*case)}, from a process for each core."""
    cases = list(cases)
    with ProcessPoolExecutor(pa.cpu_count(), get_context("spawn"), _one_thread) as pool:
        return dict(zip(cases, pool.map(function, *zip(*cases, strict=True)), strict=True))


def take(sample, rows):
    """Those rows, as one source."""
    parts = (sample.features, sample.conditions, sample.labels, sample.groups)
    return Sample(*(part[rows] for part in parts), np.array([0, len(rows)]))


def deal(sample, sources, ratio, rng, share=0.8):
    """A bundle of that share of the rows, with sizes in geometric steps up to `ratio`, and the other rows."""
    rows = rng.permutation(len(sample.labels))
    weights = rng.permutation(np.geomspace(1, ratio, sources))
    bounds = bounds_of(np.maximum(1, (weights / weights.sum() * share * len(rows)).astype(int)))
    return replace(take(sample, rows[: bounds[-1]]), bounds=bounds), take(sample, rows[bounds[-1] :])
