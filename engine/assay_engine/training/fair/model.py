"""From training rows to a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from assay.schemas.fair_training import FairOptions, FairStep
from assay.schemas.sources import LeftOutColumn
from assay_engine.data.table.table import Table
from assay_engine.data.table.units import unit_of
from assay_engine.errors import InputError
from assay_engine.sources.features.columns import beside_examples, choose_features
from assay_engine.sources.features.sample import Ints
from assay_engine.stats import Floats
from assay_engine.training.fair import learners
from assay_engine.training.fair.arrays import example_shape
from assay_engine.training.fair.leakage import restates_label
from assay_engine.training.fair.objectives import Task, cross_entropy, softmax
from assay_engine.training.fair.solver import Budget, Solver
from assay_engine.training.fair.terms import (
    PiecewiseLinear,
    Term,
    design_matrix,
    feature_terms,
    group_term,
    linear_term,
)


@dataclass(frozen=True)
class Model:
    terms: list[Term]
    coefficients: Floats
    """(width, classes): each term's in turn, then the constant."""
    classes: Sequence[str]
    rows: int
    """How many it was trained on."""
    units: dict[str, str]
    """Of each number column, as `unit_of` gives it."""

    def probabilities(self, table: Table) -> Floats:
        return softmax((design_matrix(self.terms, table) @ self.coefficients).T).T

    def decisions(self, table: Table) -> Ints:
        return np.asarray(self.probabilities(table).argmax(1))


@dataclass(frozen=True)
class Target:
    classes: Sequence[str]
    positive: int | None
    """None where each of several classes is audited."""
    protected: str
    roles: set[str]
    """The columns that are not features."""


@dataclass(frozen=True)
class Trained:
    fair: Model
    unconstrained: Model
    curve: list[FairStep]
    stopped_early: bool
    left_out: list[LeftOutColumn]


def train(
    table: Table, source: Ints, labels: Ints, target: Target, options: FairOptions, budget: Budget
) -> Trained:
    """Fit the chosen learner to these rows. `source` and `labels` are theirs."""
    terms: list[Term]
    if shape := example_shape(table):
        terms, left_out = [linear_term(table, shape)], beside_examples(table, target.roles)
    else:
        features, left_out = choose_features(table, target.roles, np.arange(table.rows), source)
        # A model with such a column would only repeat the label, and seem both accurate and fair.
        leaking = [each for each in features if restates_label(each, labels, source)]
        left_out += [LeftOutColumn(name=each.column, reason="It restates the label.") for each in leaking]
        names = {each.column for each in leaking}
        terms = feature_terms(table, [each for each in features if each.column not in names])
    if not terms:
        raise InputError(f"{table.name} has no column to learn from but the label and the protected one.")
    by_group = group_term(table, target.protected)
    terms += [] if options.blind else [by_group]
    groups, classes = by_group.codes(table), len(target.classes)
    audited = tuple(range(classes)) if target.positive is None else (target.positive,)
    task = Task(
        labels, classes, np.where(groups < by_group.width - 1, groups, -1), audited, options.constraint
    )
    curve: list[FairStep] = []

    def record(loss: float, logits: Floats) -> None:
        right = (logits * task.targets).sum(0) >= logits.max(0)
        curve.append(FairStep(step=len(curve) + 1, loss=round(loss, 5), accuracy=round(right.mean(), 5)))
        budget.on_step(loss, logits)

    solver = Solver(design_matrix(terms, table), classes, replace(budget, on_step=record))
    plain = solver.fit(cross_entropy(task))
    match options.learner:
        case "regulariser":
            fair = learners.regularise(solver, task, plain, options.strength)
        case "resampling":
            fair = learners.resample(solver, task, plain)
        case "group_dro":
            fair = learners.group_dro(solver, task, plain)
        case "thresholds":
            # A group's threshold is a shift of its own coefficient, so the model keeps its form.
            fair = plain.copy()
            fair[-1 - by_group.width : -2, target.positive] -= learners.group_thresholds(
                task, solver.logits(plain)
            )
    units = {
        term.column: unit_of(table.columns[term.column], table.notation.percent)
        for term in terms
        if isinstance(term, PiecewiseLinear)
    }
    model = Model(terms, fair, target.classes, table.rows, units)
    return Trained(model, replace(model, coefficients=plain), curve, solver.stopped_early, left_out)
