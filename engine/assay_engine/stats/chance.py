"""The evidence that predictions are better than chance."""

import numpy as np

from assay_engine.stats import Floats


def balanced_accuracy_lower_limit(recalls: Floats, lower_limits: Floats) -> float:
    """From each class's recall and its lower confidence limit, by MOVER (Zou and Donner, 2008).

    That is (Σ recall − √Σ (recall − limit)²) / classes. Given exact limits, it stays low where a rare class
    has only a few hits, which a normal approximation would take for many standard errors.
    """
    return float((recalls.sum() - np.linalg.norm(recalls - lower_limits)) / len(recalls))
