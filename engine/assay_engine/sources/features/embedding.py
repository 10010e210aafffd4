"""Each row as a few blocks of numbers whose means differ between sources that label or sample differently.

The blocks are built from least-squares fits of label | features, group and group | features, label. The fits
never see which source a row is from, so the rows of a pool of like sources stay exchangeable.
"""

from dataclasses import dataclass
from functools import cache, partial, reduce

import numpy as np

from assay_engine.sources.features.components import in_chunks
from assay_engine.sources.features.design import Design, gram_of, grams_of, least_squares
from assay_engine.sources.features.sample import Ints, Mask, Sample
from assay_engine.stats import Floats

# Wider blocks are projected to this width. More keeps more directions, and is slower (sources_speed scale).
SKETCH_WIDTH = 160
# Less ridge discounts the effects of sources with unusual features more, bad or honest (sources_trust drift).
LEVERAGE_RIDGE = 0.3


@dataclass(frozen=True)
class EmbeddingBlock:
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
        """Past SKETCH_WIDTH, the products (left·u)(right·v) for that many fixed random pairs u, v."""
        left = self.left[rows]
        if not self.right:
            return left
        right = np.hstack([part[rows] for part in self.right])
        if self.width > SKETCH_WIDTH:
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
        if self.width > SKETCH_WIDTH:
            sums = ((sums @ _sketch(sums.shape[2])[:, ::-1]) * _sketch(sums.shape[1])).sum(1)
        return sums.reshape(sample.sources, -1).astype(np.float64)


@cache
def _sketch(width: int) -> Floats:
    return np.random.default_rng(width).standard_normal((width, SKETCH_WIDTH), np.float32) / np.float32(
        width**0.5
    )


@dataclass(frozen=True)
class Embedding:
    blocks: list[EmbeddingBlock]
    predictions: Floats
    """The pool's fit of the label indicators, for every row."""
    design: Design
    gram: Floats
    """Of the pool's rows."""

    def predictions_without(self, unseen: Ints, rows: Ints) -> Floats:
        """Those of `rows`, had the fit not seen these rows of the pool."""
        gram = self.gram - gram_of(self.design.features, self.design.roles, unseen)
        return self.design.predict("label", least_squares(gram, self.design, "label")[0], rows)


def embed(sample: Sample, design: Design, pool: Mask) -> Embedding:
    """The blocks of every row, under fits to the sources in `pool`."""
    gram = reduce(np.subtract, grams_of(sample, design.roles, ~pool), design.gram)
    moments = gram / gram[design.constant, design.constant]
    blocks, predictions = [EmbeddingBlock("cells", design.cells)], {}
    for name in ("label", "group"):
        (target, given), inputs = design.parts(name), design.indices(name)[1]
        coefficients, mean, spread = least_squares(gram, design, name)
        predictions[name] = in_chunks(
            partial(design.predict, name, coefficients), len(design.roles), *coefficients.shape
        )
        residuals = design.roles[:, target] - predictions[name]
        blocks.append(EmbeddingBlock(f"{name} fit", residuals * ((predictions[name] - mean) / spread)))
        leverage = _leverage(
            moments[np.ix_(inputs, inputs)], moments[design.constant, inputs], design.means[:, inputs], sample
        )
        right = (design.features, design.roles[:, given])
        blocks.append(EmbeddingBlock(f"{name} features", residuals, right, leverage))
    return Embedding([block for block in blocks if block.width], predictions["label"], design, gram)


def _leverage(moments: Floats, centre: Floats, means: Floats, sample: Sample) -> Floats:
    """From the pool's second and first moments: Mahalanobis distances, less their sampling part."""
    covariance = moments - np.outer(centre, centre)
    precision = np.linalg.inv(covariance + LEVERAGE_RIDGE * np.eye(len(centre)))
    distances = np.sum((means - centre) @ precision * (means - centre), axis=1)
    return np.asarray(np.sqrt(1 + np.maximum(distances - np.sum(precision * covariance) / sample.sizes, 0)))
