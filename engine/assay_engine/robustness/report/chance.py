"""Whether a model tells its classes apart at all. One that does not is robust for nothing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from assay_engine.robustness.inputs.matching import Matched

# Shares of the way from chance to perfect. Short of the first, a model is near chance. It is at chance short
# of the second, or where it is near and so many standard errors would explain its lead.
NEAR_CHANCE, AT_CHANCE, STANDARD_ERRORS = 0.2, 0.04, 3
# Data of one class cannot show that a model has another answer, so it is given noise of these sizes.
NOISE_SIZES, NOISY_EXAMPLES = 4.0 ** np.arange(-1, 12), 16


@dataclass(frozen=True)
class Skill:
    balanced_accuracy: float
    """The mean accuracy of the classes that occur in the data."""
    chance: float
    """The same for a guess among the model's classes, or for its own predictions dealt out at random."""
    standard_error: float
    """Of the balanced accuracy of those dealt predictions."""
    classes: int
    """In the data."""
    only_class: int | None
    """The class that every example was given, if there is one."""

    @property
    def lead(self) -> float:
        return self.balanced_accuracy - self.chance

    @property
    def near_chance(self) -> bool:
        return self.lead < NEAR_CHANCE * (1 - self.chance)

    @property
    def at_chance(self) -> bool:
        least = max(AT_CHANCE * (1 - self.chance), STANDARD_ERRORS * self.standard_error)
        return self.near_chance and self.lead < least


def measure_skill(y: NDArray[np.int64], predicted: NDArray[np.int64], outputs: int) -> Skill:
    sizes = np.bincount(y, minlength=outputs)
    present = np.flatnonzero(sizes)
    recall = np.bincount(y[y == predicted], minlength=outputs)[present] / sizes[present]
    given = np.bincount(predicted[predicted >= 0], minlength=outputs)
    dealt = given[present] / len(y) if len(present) > 1 else np.array([1 / outputs])
    return Skill(
        balanced_accuracy=float(recall.mean()),
        chance=max(1 / outputs, float(dealt.mean())),
        standard_error=float(np.sqrt((dealt * (1 - dealt) / sizes[present]).sum()) / len(present)),
        classes=len(present),
        only_class=int(given.argmax()) if np.count_nonzero(given) == 1 else None,
    )


def gives_another_class(matched: Matched, usual: int) -> bool:
    """Whether noise of some size, added to the examples or taken from them, changes the model's answer."""
    examples, random = matched.examples, np.random.default_rng(0)
    x = examples.floats(random.integers(len(examples.y), size=NOISY_EXAMPLES)).reshape(NOISY_EXAMPLES, -1)
    for size in NOISE_SIZES:
        noise = size * (np.abs(x - matched.mean) + matched.std) * random.normal(size=x.shape)
        if not np.isin(matched.judge(np.concatenate([x + noise, x - noise]))[0], (usual, -1)).all():
            return True
    return False
