"""The columns of the least-squares fits of the label and the group, and those fits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from assay_engine.sources.features.sample import Ints, Mask, Sample, cap_codes, one_hot
from assay_engine.stats import Floats

# Past these, rare values share a code. Higher is slower (sources_speed scale).
MAX_CLASSES, MAX_GROUPS, MAX_CELLS = 128, 16, 128
# More ridge overfits a small pool less, and predicts the label less well (sources_trust false_alarms).
RIDGE_ROWS, RIDGE_SHARE = 2, 1e-3


@dataclass(frozen=True)
class Design:
    """What the embedding needs of a sample, whichever sources are pooled. Its columns are the features,
    then the `roles`."""

    features: Floats
    roles: Floats
    """(rows, ·): label indicators, a constant, group indicators."""
    label_width: int
    cells: Floats
    """Indicators of (group, label)."""
    means: Floats
    """(sources, columns)."""
    gram: Floats
    """(columns, columns), of all rows."""

    @property
    def constant(self) -> int:
        return int(self.features.shape[1] + self.label_width)

    def parts(self, name: str) -> tuple[slice, slice]:
        """The roles that the fit of the label or the group predicts, and those that it is given."""
        if name == "label":
            return slice(0, self.label_width), slice(self.label_width, None)
        return slice(self.label_width + 1, None), slice(0, self.label_width + 1)

    def indices(self, name: str) -> tuple[Ints, Ints]:
        """The same among all columns, the features being given too."""
        features, roles = np.split(np.arange(len(self.gram)), [self.features.shape[1]])
        target, given = self.parts(name)
        return roles[target], np.append(features, roles[given])

    def predict(self, name: str, coefficients: Floats, rows: slice | Ints) -> Floats:
        of_features, of_roles = np.split(coefficients, [self.features.shape[1]])
        return self.features[rows] @ of_features + self.roles[rows][:, self.parts(name)[1]] @ of_roles


def design_of(sample: Sample) -> Design:
    labels, groups = cap_codes(sample.labels, MAX_CLASSES), cap_codes(sample.groups, MAX_GROUPS)
    label_columns = one_hot(labels)
    roles = np.hstack([label_columns, np.ones((len(labels), 1), np.float32), one_hot(groups)])
    cells = one_hot(cap_codes(labels * MAX_GROUPS + groups, MAX_CELLS))
    width = sample.features.shape[1] + roles.shape[1]
    gram, sums = np.zeros((width, width)), np.empty((sample.sources, width))
    for source, own in enumerate(grams_of(sample, roles)):
        gram += own
        sums[source] = own[sample.features.shape[1] + label_columns.shape[1]]
    means = sums / sample.sizes[:, None]
    return Design(sample.features, roles, label_columns.shape[1], cells, means, gram)


def gram_of(features: Floats, roles: Floats, rows: slice | Ints) -> Floats:
    columns = np.hstack([features[rows], roles[rows]])
    return columns.T @ columns


def grams_of(sample: Sample, roles: Floats, among: Mask | None = None) -> Iterator[Floats]:
    return sample.each(lambda source: gram_of(sample.features, roles, sample.rows_of(source)), among)


def least_squares(gram: Floats, design: Design, name: str) -> tuple[Floats, Floats, Floats]:
    """Ridge coefficients, and the mean and spread of their predictions over the pool."""
    (target, given), constant = design.indices(name), design.constant
    rows = gram[constant, constant]
    ridge = np.full(len(gram), RIDGE_ROWS + RIDGE_SHARE * rows)
    ridge[constant] = 0
    normal = gram[np.ix_(given, given)]
    coefficients = np.linalg.solve(normal + np.diag(ridge[given]), gram[np.ix_(given, target)])
    mean = gram[constant, target] / rows
    variance = np.einsum("wt,wt->t", coefficients, normal @ coefficients) / rows - mean**2
    spread = np.sqrt(np.maximum(variance, 0) + 1e-6)
    return coefficients.astype(np.float32), mean.astype(np.float32), spread.astype(np.float32)
