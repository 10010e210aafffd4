"""Each row as a few blocks of numbers whose means differ between sources that label or sample differently.

The blocks are built from least-squares fits of label | features, group and group | features, label. The fits
never see which source a row is from, so the rows of a pool of like sources stay exchangeable.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from assay_engine.sources.sample import Floats, Ints, Mask, Sample, fold, one_hot

MAX_CLASSES = 128
MAX_GROUPS = 16
MAX_CELLS = 128
MAX_WIDTH = 160
RIDGE_ROWS, RIDGE_SHARE = 2, 1e-3
NORM_CAP = 3
LEVERAGE_RIDGE = 0.3


@dataclass(frozen=True)
class Block:
    """Rows `left`, or with `right` the products of each pair of their columns."""

    name: str
    left: Floats
    right: tuple[Floats, ...] = ()
    """Side by side. The features are among them, and too large to copy."""
    leverage: Floats | None = None
    """For each source, √(1 + the squared distance of its mean of `right` from the pool's). The same mean
    residual moves the block this much more in a source whose features are unusual."""

    @property
    def width(self) -> int:
        return int(self.left.shape[1] * (sum(part.shape[1] for part in self.right) or 1))

    def rows(self, rows: Ints) -> Floats:
        """Past MAX_WIDTH, the products (left·u)(right·v) for that many fixed random pairs u, v."""
        left = self.left[rows]
        if not self.right:
            return left
        right = np.hstack([part[rows] for part in self.right])
        if self.width > MAX_WIDTH:
            return (left @ _sketch(left.shape[1])) * (right @ _sketch(right.shape[1])[:, ::-1])
        return (left[:, :, None] * right[:, None, :]).reshape(len(rows), -1)

    def sums(self, sample: Sample) -> Floats:
        """(sources, width): the sum of `rows` over each source."""
        if not self.right:
            return np.add.reduceat(self.left, sample.bounds[:-1], dtype=np.float64)

        def outer(source: int) -> Floats:
            rows = sample.rows_of(source)
            return np.concatenate([self.left[rows].T @ part[rows] for part in self.right], axis=1)

        sums = np.array(list(sample.each(outer)))
        if self.width > MAX_WIDTH:
            sums = ((sums @ _sketch(sums.shape[2])[:, ::-1]) * _sketch(sums.shape[1])).sum(1)
        return sums.reshape(sample.sources, -1).astype(np.float64)


@cache
def _sketch(width: int) -> Floats:
    return np.random.default_rng(width).standard_normal((width, MAX_WIDTH), np.float32) / np.float32(
        width**0.5
    )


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
    caps: Floats
    """Factors that cap each row's squared norm at NORM_CAP times the mean."""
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

    def predict(self, name: str, coefficients: Floats, rows: slice | Ints = slice(None)) -> Floats:
        of_features, of_roles = np.split(coefficients, [self.features.shape[1]])
        return self.features[rows] @ of_features + self.roles[rows][:, self.parts(name)[1]] @ of_roles


@dataclass(frozen=True)
class Embedding:
    blocks: list[Block]
    predictions: Floats
    """The pool's fit of the label indicators, for every row."""
    design: Design
    gram: Floats
    """Of the pool's rows."""

    def predictions_without(self, unseen: Ints, rows: Ints) -> Floats:
        """Those of `rows`, had the fit not seen these rows of the pool."""
        gram = self.gram - _gram(self.design.features, self.design.roles, unseen)
        return self.design.predict("label", _least_squares(gram, self.design, "label")[0], rows)


def design_of(sample: Sample) -> Design:
    labels, groups = fold(sample.labels, MAX_CLASSES), fold(sample.groups, MAX_GROUPS)
    label_columns = one_hot(labels)
    roles = np.hstack([label_columns, np.ones((len(labels), 1), np.float32), one_hot(groups)])
    norms = np.einsum("rw,rw->r", sample.features, sample.features) + np.einsum("rw,rw->r", roles, roles)
    caps = np.sqrt(np.minimum(1, NORM_CAP * norms.mean() / norms))[:, None]
    cells = one_hot(fold(labels * MAX_GROUPS + groups, MAX_CELLS))
    width = sample.features.shape[1] + roles.shape[1]
    gram, sums = np.zeros((width, width)), np.empty((sample.sources, width))
    for source, own in enumerate(_grams(sample, roles)):
        gram += own
        sums[source] = own[sample.features.shape[1] + label_columns.shape[1]]
    means = sums / sample.sizes[:, None]
    return Design(sample.features, roles, label_columns.shape[1], cells, caps, means, gram)


def _gram(features: Floats, roles: Floats, rows: slice | Ints) -> Floats:
    columns = np.hstack([features[rows], roles[rows]])
    return columns.T @ columns


def _grams(sample: Sample, roles: Floats, among: Mask | None = None) -> Iterator[Floats]:
    return sample.each(lambda source: _gram(sample.features, roles, sample.rows_of(source)), among)


def embed(sample: Sample, design: Design, pool: Mask) -> Embedding:
    """The blocks of every row, under fits to the sources in `pool`."""
    gram = reduce(np.subtract, _grams(sample, design.roles, ~pool), design.gram)
    moments = gram / gram[design.constant, design.constant]
    blocks, predictions = [Block("cells", design.cells)], {}
    for name in ("label", "group"):
        (target, given), inputs = design.parts(name), design.indices(name)[1]
        coefficients, mean, spread = _least_squares(gram, design, name)
        predictions[name] = design.predict(name, coefficients)
        residuals = design.roles[:, target] - predictions[name]
        blocks.append(Block(f"{name} fit", residuals * ((predictions[name] - mean) / spread)))
        leverage = _leverage(
            moments[np.ix_(inputs, inputs)], moments[design.constant, inputs], design.means[:, inputs], sample
        )
        right = (design.features, design.roles[:, given])
        blocks.append(Block(f"{name} features", residuals * design.caps, right, leverage))
    return Embedding([block for block in blocks if block.width], predictions["label"], design, gram)


def _leverage(moments: Floats, centre: Floats, means: Floats, sample: Sample) -> Floats:
    """From the pool's second and first moments: Mahalanobis distances, less their sampling part."""
    covariance = moments - np.outer(centre, centre)
    precision = np.linalg.inv(covariance + LEVERAGE_RIDGE * np.eye(len(centre)))
    distances = np.sum((means - centre) @ precision * (means - centre), axis=1)
    return np.asarray(np.sqrt(1 + np.maximum(distances - np.sum(precision * covariance) / sample.sizes, 0)))


def _least_squares(gram: Floats, design: Design, name: str) -> tuple[Floats, Floats, Floats]:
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
