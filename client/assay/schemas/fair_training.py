"""Training a fair classifier on the sources that an audit keeps."""

from typing import Literal, Self

from pydantic import Field, model_validator

from assay.schemas.base import Id, Record
from assay.schemas.fairness import FairnessResult, Metric, Tolerance, Value
from assay.schemas.sources import BundleOptions, ColumnName, LeftOutColumn, SourcesResult

Learner = Literal["regulariser", "resampling", "thresholds", "group_dro"]
Constraint = Literal["demographic_parity", "equal_opportunity"]
Filter = Literal["calibrated", "flea", "icml2020", "none"]


class FairOptions(BundleOptions):
    protected: ColumnName
    """The protected column."""
    filter: Filter = "calibrated"
    """How the sources are audited before they are merged. One table with no source column is not audited."""
    learner: Learner = "regulariser"
    """A penalty on the gap, reweighted rows, a threshold for each group, or the worst cell's loss."""
    constraint: Constraint = "demographic_parity"
    """The gap that the learner closes. `group_dro` has none."""
    strength: float | None = Field(None, ge=0, le=100)
    """The regulariser's weight on the gap. Left out, as much as it takes to close it on the training rows."""
    blind: bool = False
    """Keep the protected column out of the model's inputs."""
    positive: Value | None = None
    """The positive class. Needed for equal opportunity, unless the classes are 0 and 1, or false and true."""
    holdout: float = Field(0.2, gt=0, lt=1)
    """Without --test, the share of the rows kept out of training and used for the report."""
    seconds: float | None = Field(None, gt=0)
    """Stop training after this long. Left out, training runs until it converges."""
    epochs: int | None = Field(None, ge=1, le=100_000)
    """Stop each fit after this many steps, each over all the rows."""
    max_gap: dict[Metric, Tolerance] = Field(default_factory=dict)
    """Gates: the largest gap between two groups that each metric may have on the held-out rows."""
    unknown: list[Value] = Field(default_factory=list, max_length=1000)
    """Protected values that are no group in the report, besides Unknown, Prefer not to say and their like."""
    keep_group: list[Value] = Field(default_factory=list, max_length=1000)
    """Protected values, such as Unknown, to report as groups after all."""
    show_rows: bool = False
    """Put single people's values in the report: near pairs, and the outcomes of groups under five rows."""

    @model_validator(mode="after")
    def _options_fit_the_learner(self) -> Self:
        self._check_method(self.filter)
        if self.seconds is not None and self.epochs is not None:
            raise ValueError("Give --seconds or --epochs, not both.")
        if self.strength is not None and self.learner != "regulariser":
            raise ValueError(f"--strength belongs to the regulariser, not to {self.learner}. Leave it out.")
        if self.blind and self.learner == "thresholds":
            raise ValueError("A threshold for each group needs the protected column. Leave out --blind.")
        return self


class FairRequest(FairOptions):
    kind: Literal["train"] = "train"
    method: Literal["fair"] = "fair"
    dataset_id: Id
    """A bundle, one table or one .npz."""
    test_id: Id | None = None
    """Held-out rows for the report, as a table or .npz. Left out, a part of the kept sources is held out."""


class ModelInput(Record):
    """One input of `model.onnx`."""

    name: str
    type: Literal["number", "text"]
    """A number is a float32, NaN where missing. Text is a string, empty where missing."""
    shape: list[int] = Field(default_factory=lambda: [1])
    """Of one row: a column's is [1], and that of `x` from .npz sources is an example's."""


class FairStep(Record):
    """The training rows' figures after a step. Not evidence: see `test` for that."""

    step: int
    loss: float
    accuracy: float


class Comparison(Record):
    """One model on the held-out rows."""

    name: Literal["model", "everything", "unconstrained"]
    """`model.onnx`; the same learner on every source; the kept sources with no fairness aim."""
    train_rows: int
    accuracy: float
    """Over the rows that have a label and a group, but for withheld groups of under five rows in all."""
    worst_group_accuracy: float
    """Withheld groups count as one."""
    worst_cell_accuracy: float | None = None
    """In the (group, label) cell where it is lowest, which is what `group_dro` raises."""
    gap: float | None
    """The constraint's gap. Null where a group's rate is undefined."""


class FairResult(Record):
    method: Literal["fair"] = "fair"
    learner: Learner
    constraint: Constraint
    train_rows: int
    held_out: Literal["test", "split"]
    """Whether `test` is about the table given, or about rows of the kept sources that training never saw."""
    inputs: list[ModelInput]
    classes: list[str]
    """In the order of the model's `probabilities`."""
    left_out_columns: list[LeftOutColumn]
    learning_curve: list[FairStep]
    comparison: list[Comparison]
    audit: SourcesResult | None
    """Null where the sources were not audited."""
    test: FairnessResult
    """The fairness job's result for the exported file on the held-out rows."""
    everything: FairnessResult
    """The same for the same learner trained on every source. It equals `test` if none was dropped."""
