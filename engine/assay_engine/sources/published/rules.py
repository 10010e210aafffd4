"""The two published rules, as their authors state them."""

from dataclasses import dataclass

import numpy as np

from assay_engine.sources.features.sample import Ints, Mask, majority_radius
from assay_engine.stats import Floats

FAILURE_PROBABILITY = 0.1


@dataclass(frozen=True)
class Selection:
    kept: Mask
    scores: Floats
    """Each source's distance to the nearest `clean` votes, itself included."""


def flea(distances: Floats, votes: Floats, clean: float) -> Selection:
    """Keep the `clean` votes with the lowest scores (Iofinova, Konstantinov and Lampert, TMLR 2022)."""
    scores = majority_radius(distances, votes, clean)
    order, kept = np.argsort(scores, kind="stable"), np.zeros(len(scores), bool)
    kept[order] = np.cumsum(votes[order]) - votes[order] < clean
    return Selection(kept, scores)


def icml2020(disc: Floats, thresholds: Floats, votes: Floats, clean: float) -> Selection:
    """Keep a source that has `clean` votes within the threshold (Konstantinov et al., ICML 2020)."""
    return Selection((disc < thresholds) @ votes >= clean, majority_radius(disc, votes, clean))


def icml2020_thresholds(sizes: Ints, width: int) -> Floats:
    """θ = √((8d(1 + ln(2m/d)) + 8 ln(8N/δ)) / m) for each pair, with d features and m their mean size.

    Sauer's bound on the growth function holds from 2m = d; below that the logarithm is taken as 0.
    """
    rows, width = (sizes[:, None] + sizes[None]) / 2, max(width, 1)
    growth = 8 * width * (1 + np.log(np.maximum(2 * rows / width, 1)))
    return np.asarray(np.sqrt((growth + 8 * np.log(8 * len(sizes) / FAILURE_PROBABILITY)) / rows))
