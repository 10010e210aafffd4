"""Each row as a few blocks of numbers whose means differ between sources that label or sample differently.

The blocks are built from least-squares fits of label | features, group and group | features, label. The fits
never see which source a row is from, so the rows of a pool of like sources stay exchangeable.
"""

from dataclasses import dataclass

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
    right: Floats | None = None
    leverage: Floats | None = None
    """For each source, √(1 + the squared distance of its mean of `right` from the pool's). The same mean
    residual moves the block this much more in a source whose features are unusual."""

    @property
    def width(self) -> int:
        return int(self.left.shape[1] * (1 if self.right is None else self.right.shape[1]))

    def _sketch(self, width: int) -> Floats:
        return np.random.default_rng(width).standard_normal((width, MAX_WIDTH), np.float32) / np.float32(
            width**0.5
        )

    def rows(self, rows: Ints) -> Floats:
        """Past MAX_WIDTH, the products (left·u)(right·v) for that many fixed random pairs u, v."""
        left = self.left[rows]
        if self.right is None:
            return left
        right = self.right[rows]
        if self.width > MAX_WIDTH:
            return (left @ self._sketch(left.shape[1])) * (right @ self._sketch(right.shape[1])[:, ::-1])
        return (left[:, :, None] * right[:, None, :]).reshape(len(rows), -1)

    def sums(self, sample: Sample) -> Floats:
        """(sources, width): the sum of `rows` over each source."""
        if self.right is None:
            return np.add.reduceat(self.left, sample.bounds[:-1], dtype=np.float64)
        spans = map(sample.rows_of, range(sample.sources))
        outer = np.array([self.left[rows].T @ self.right[rows] for rows in spans])
        if self.width > MAX_WIDTH:
            first, second = self._sketch(outer.shape[1]), self._sketch(outer.shape[2])[:, ::-1]
            outer = ((outer @ second) * first).sum(1)
        return outer.reshape(sample.sources, -1).astype(np.float64)


@dataclass(frozen=True)
class Design:
    """What the embedding needs of a sample, whichever sources are pooled."""

    columns: Floats
    """(rows, ·): label indicators, a constant, the features, group indicators."""
    label_width: int
    group_width: int
    cells: Floats
    """Indicators of (group, label)."""
    caps: Floats
    """Factors that cap each row's squared norm at NORM_CAP times the mean."""
    means: Floats
    """(sources, ·): each source's mean of `columns`."""


@dataclass(frozen=True)
class Embedding:
    blocks: list[Block]
    predictions: Floats
    """The pool's fit of the label indicators, for every row."""
    inputs: int
    """How many coefficients each fit has."""


def design_of(sample: Sample) -> Design:
    labels, groups = fold(sample.labels, MAX_CLASSES), fold(sample.groups, MAX_GROUPS)
    label_columns, group_columns = one_hot(labels), one_hot(groups)
    columns = np.hstack(
        [label_columns, np.ones((len(labels), 1), np.float32), sample.features, group_columns]
    )
    norms = np.einsum("rw,rw->r", columns, columns)
    caps = np.sqrt(np.minimum(1, NORM_CAP * norms.mean() / norms))[:, None]
    cells = one_hot(fold(labels * MAX_GROUPS + groups, MAX_CELLS))
    spans = [sample.rows_of(source) for source in range(sample.sources)]
    means = np.array([np.ones(rows.stop - rows.start, np.float32) @ columns[rows] for rows in spans])
    means = means / sample.sizes[:, None]
    return Design(columns, label_columns.shape[1], group_columns.shape[1], cells, caps, means)


def embed(sample: Sample, design: Design, pool: Mask) -> Embedding:
    """The blocks of every row, under fits to the sources in `pool`."""
    width = design.columns.shape[1]
    gram = np.zeros((width, width))
    for source in np.flatnonzero(pool):
        rows = design.columns[sample.rows_of(source)]
        gram += rows.T @ rows
    after_labels, before_groups = design.label_width, width - design.group_width
    targets = {
        "label": (slice(0, after_labels), slice(after_labels, width)),
        "group": (slice(before_groups, width), slice(0, before_groups)),
    }
    moments = gram / gram[after_labels, after_labels]
    blocks, predictions = [Block("cells", design.cells)], {}
    for name, (target, given) in targets.items():
        coefficients, mean, spread = _least_squares(gram, target, given, constant=after_labels)
        predictions[name] = design.columns[:, given] @ coefficients
        residuals = design.columns[:, target] - predictions[name]
        blocks.append(Block(f"{name} fit", residuals * ((predictions[name] - mean) / spread)))
        leverage = _leverage(
            moments[given, given], moments[after_labels, given], design.means[:, given], sample
        )
        blocks.append(Block(f"{name} features", residuals * design.caps, design.columns[:, given], leverage))
    return Embedding([block for block in blocks if block.width], predictions["label"], width)


def _leverage(moments: Floats, centre: Floats, means: Floats, sample: Sample) -> Floats:
    """From the pool's second and first moments: Mahalanobis distances, less their sampling part."""
    covariance = moments - np.outer(centre, centre)
    precision = np.linalg.inv(covariance + LEVERAGE_RIDGE * np.eye(len(centre)))
    distances = np.sum((means - centre) @ precision * (means - centre), axis=1)
    return np.asarray(np.sqrt(1 + np.maximum(distances - np.sum(precision * covariance) / sample.sizes, 0)))


def _least_squares(gram: Floats, target: slice, given: slice, constant: int) -> tuple[Floats, Floats, Floats]:
    """Ridge coefficients, and the mean and spread of their predictions over the pool."""
    rows = gram[constant, constant]
    ridge = np.full(len(gram), RIDGE_ROWS + RIDGE_SHARE * rows)
    ridge[constant] = 0
    normal = gram[given, given]
    coefficients = np.linalg.solve(normal + np.diag(ridge[given]), gram[given, target])
    mean = gram[constant, target] / rows
    variance = np.einsum("wt,wt->t", coefficients, normal @ coefficients) / rows - mean**2
    spread = np.sqrt(np.maximum(variance, 0) + 1e-6)
    return coefficients.astype(np.float32), mean.astype(np.float32), spread.astype(np.float32)
