"""The progress of training, and the learning rate at each point."""

from dataclasses import dataclass

from assay.schemas.training import DEFAULT_SECONDS, TrainingOptions

WARM_UP = 0.1
DEFAULT_EPOCHS = 100
"""With no budget given, training on a small data set ends after these, before the default seconds."""
TUNED_STEPS = 1000
"""The length of run for which a preset states its rate."""


@dataclass(frozen=True)
class Schedule:
    """A triangular rate over a budget of steps, seconds, or whichever of the two ends first."""

    steps: int | None
    seconds: float | None
    rate: float
    fitted: bool
    """Whether the peak follows the length of the run: a longer one does best with smaller steps."""

    def share(self, step: int, seconds: float, setup: float) -> float:
        """The share done. The first `setup` seconds count against the budget but do not move the schedule."""
        by_steps = step / self.steps if self.steps else 0.0
        if self.seconds is None:
            return by_steps
        if seconds >= self.seconds:
            return 1.0
        return max(by_steps, (seconds - setup) / (self.seconds - setup))

    def peak(self, step: int, share: float) -> float:
        if not self.fitted or not share:
            return self.rate
        return self.rate * min(2.0, float((TUNED_STEPS * share / max(step, 1)) ** (1 / 3)))

    def rate_at(self, step: int, share: float) -> float:
        # Taken at the middle of the step, so that neither the first nor the last is wasted.
        middle = share + 0.5 / self.steps if self.steps else share
        return self.peak(step, share) * max(0.0, min(middle / WARM_UP, (1 - middle) / (1 - WARM_UP)))


def schedule_for(options: TrainingOptions, steps_per_epoch: int, preset_rate: float) -> Schedule:
    epochs, seconds = options.epochs, options.seconds
    if epochs is None and seconds is None:
        epochs, seconds = DEFAULT_EPOCHS, DEFAULT_SECONDS
    steps = epochs * steps_per_epoch if epochs else None
    return Schedule(steps, seconds, options.learning_rate or preset_rate, options.learning_rate is None)
