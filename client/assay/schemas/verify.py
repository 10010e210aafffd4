"""The verify job: a network and a VNN-LIB property."""

from typing import Literal

from pydantic import Field

from assay.schemas.base import Id, JobOptions, Record

Answer = Literal["holds", "violated", "unknown"]


class VerifyOptions(JobOptions):
    budget: float = Field(300, gt=0, le=7 * 86_400)
    """Seconds for the attack and the proof. If neither has succeeded by then, the answer is unknown."""
    use_output: str | None = None
    """The name of the model's output that the property is about, where it has several."""


class VerifyRequest(VerifyOptions):
    kind: Literal["verify"] = "verify"
    model_id: Id
    property_id: Id
    """A VNN-LIB file, plain or gzipped, uploaded as a data set."""


class VerifyResult(Record):
    answer: Answer
    """A property describes the unsafe case, so it holds if no input satisfies it."""
    inputs: int
    free_inputs: int
    """The most that can vary within one box."""
    outputs: int
    boxes: int
    disjuncts: int
    """The ways to violate it: each is a box, with conditions on the outputs that must all be met."""
    refuted: int
    """The disjuncts that were proved impossible."""
    violated_lines: list[int]
    """The property's lines with the output conditions that the counterexample meets."""
    timed_out: bool
    """The budget ran out, so more time may decide it."""
    rounding_gap: float | None
    """The most that a proof allowed one output to be off by, for the file's rounding."""
    precision: str
    """The narrowest floating-point type in the model."""
    layers: dict[str, int]
