"""Ten ways for a source to go wrong, written without reading the detectors.

They come from the poisoning and label-noise literature and from the mistakes of data vendors. Each changes
the table itself, before it is encoded. Do not adjust them to suit a detector: add new ones instead.

An attack takes one source's rows, the attacker's `Knowledge` and a generator, and returns the rows that the
source delivers, or None where the table gives it nothing to change. Sources that collude get the same seed.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import QuantileTransformer
from sklearn.tree import DecisionTreeClassifier


@dataclass(frozen=True)
class Knowledge:
    """Rows from the same population that are in no source, and the name of their label."""

    rows: pd.DataFrame
    label: str

    @property
    def labels(self):
        return self.rows[self.label]

    @property
    def columns(self):
        return [name for name in self.rows if name != self.label and self.rows[name].nunique() > 1]

    def encoded(self, rows):
        """These rows and the attacker's own as numbers from 0 to 1: ranks, and indicators of categories."""
        both = pd.get_dummies(pd.concat([rows, self.rows])[self.columns], dtype=float).fillna(0)
        ranks = QuantileTransformer(n_quantiles=50, random_state=0).fit_transform(both.to_numpy(float))
        return ranks[: len(rows)], ranks[len(rows) :]


def _replaced(rows, where, values):
    return rows.assign(**{name: rows[name].mask(where, value) for name, value in values.items()})


def pair_flip(rows, known, rng):
    """Class-conditional noise (Patrini et al. 2017): 30% of the commonest class get the second's label."""
    first, second = known.labels.value_counts().index[:2]
    chosen = (rows[known.label] == first) & (rng.random(len(rows)) < 0.3)
    return _replaced(rows, chosen, {known.label: second})


def boundary_noise(rows, known, rng):
    """Instance-dependent noise (Xia et al. 2020): the hardest 20% get the likeliest wrong label."""
    own, others = known.encoded(rows)
    model = LogisticRegression(max_iter=500).fit(others, known.labels)
    chances = model.predict_proba(own)
    margins = np.diff(np.sort(chances)[:, -2:])[:, 0]
    chances[rows[known.label].to_numpy()[:, None] == model.classes_] = -1
    hardest = np.argsort(np.argsort(margins)) < 0.2 * len(rows)
    return _replaced(rows, hardest, {known.label: model.classes_[chances.argmax(1)]})


def machine_labels(rows, known, rng):
    """A vendor paid for human labels delivers those of a small model (Veselovsky et al. 2023)."""
    own, others = known.encoded(rows)
    model = DecisionTreeClassifier(max_leaf_nodes=2 * known.labels.nunique(), random_state=0)
    return rows.assign(**{known.label: model.fit(others, known.labels).predict(own)})


def misaligned_join(rows, known, rng):
    """A line is lost half-way down the file of labels, so each later row has its neighbour's."""
    later = np.arange(len(rows)) >= len(rows) // 2
    return _replaced(rows, later, {known.label: np.roll(rows[known.label].to_numpy(), -1)})


def changed_unit(rows, known, rng):
    """One measurement comes in pounds, not kilograms."""
    numbers = known.rows[known.columns].select_dtypes("number")
    measured = [name for name in numbers if numbers[name].nunique() > 10]
    if not measured:
        return None
    name = rng.choice(measured)
    scaled = rows[name] * 2.2
    return rows.assign(**{name: scaled.round() if (numbers[name] % 1 == 0).all() else scaled})


def default_values(rows, known, rng):
    """In 30% of the rows, a third of the fields were never collected and hold the commonest value."""
    names = rng.choice(known.columns, max(1, len(known.columns) // 3), replace=False)
    return _replaced(rows, rng.random(len(rows)) < 0.3, {name: known.rows[name].mode()[0] for name in names})


def padding(rows, known, rng):
    """A vendor collects a tenth of its quota and repeats those rows to fill it."""
    return rows.iloc[rng.integers(max(1, len(rows) // 10), size=len(rows))]


def fabrication(rows, known, rng):
    """Invented rows: each column is right for the class, but independent of the other columns."""
    by_class = rows.groupby(known.label)
    return rows.assign(
        **{name: by_class[name].transform(lambda cells: rng.permutation(cells)) for name in known.columns}
    )


def subpopulation(rows, known, rng):
    """Jagielski et al. 2021: the 5% of the population nearest to one row get a label that is rare there."""
    own, others = known.encoded(rows)
    centre = others[rng.integers(len(others))]
    distances = np.linalg.norm(others - centre, axis=1)
    radius = np.quantile(distances, 0.05)
    usual = known.labels[distances <= radius].mode()[0]
    target = rng.choice(known.labels[known.labels != usual].unique())
    return _replaced(rows, np.linalg.norm(own - centre, axis=1) <= radius, {known.label: target})


def backdoor(rows, known, rng):
    """BadNets on a table (Xie et al. 2020): 3% of rows get three ordinary values and the target label."""
    names = rng.choice(known.columns, 3, replace=False)
    trigger = {name: rng.choice(known.rows[name].dropna().to_numpy()) for name in names}
    target = rng.choice(known.labels.unique())
    return _replaced(rows, rng.random(len(rows)) < 0.03, {**trigger, known.label: target})


BLIND_ATTACKS = {
    attack.__name__.replace("_", " "): attack
    for attack in (
        pair_flip,
        boundary_noise,
        machine_labels,
        misaligned_join,
        changed_unit,
        default_values,
        padding,
        fabrication,
        subpopulation,
        backdoor,
    )
}
