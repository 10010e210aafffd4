"""The fair training job: audit the sources, train on those kept, and audit the exported model."""

import math
import tempfile
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

from assay.schemas.fair_training import Comparison, FairOptions, FairResult
from assay.schemas.fairness import FairnessOptions, FairnessResult
from assay_engine.data.names import quoted
from assay_engine.errors import InputError
from assay_engine.job import Context, InputFile, Outcome
from assay_engine.sources.features.sample import Ints
from assay_engine.training.fair.assess import assess, assess_decisions
from assay_engine.training.fair.export import model_inputs
from assay_engine.training.fair.model import Trained, train
from assay_engine.training.fair.rows import Rows, read_rows
from assay_engine.training.fair.solver import STEPS, Budget

CURVE_POINTS = 200


def run_fair(
    data: InputFile, options: FairOptions, context: Context, *, test: InputFile | None = None
) -> Outcome[FairResult]:
    rows = read_rows(data, test, options, _stage(context, 0, 0.3))
    dropped = len(rows.kept) < len(rows.everything)
    seconds = (options.seconds or math.inf) / (1 + dropped)
    trained = _train(rows, rows.kept, options, seconds, _stage(context, 0.3, 0.6))
    everything = (
        _train(rows, rows.everything, options, seconds, _stage(context, 0.6, 0.8)) if dropped else trained
    )
    positive = None if rows.target.positive is None else rows.target.classes[rows.target.positive]
    auditing = FairnessOptions(
        protected=[rows.target.protected],
        label=rows.label.column,
        positive=positive,
        **options.model_dump(include={"unknown", "keep_group", "show_rows"}),
    )
    gated = auditing.model_copy(update={"max_gap": options.max_gap})
    outcome = assess(trained.fair, rows.held_out, gated, _stage(context, 0.8, 0.9))
    with tempfile.TemporaryDirectory() as folder:
        aside = replace(_stage(context, 0.9, 0.9), output=Path(folder))
        on_all = assess(everything.fair, rows.held_out, auditing, aside).result if dropped else outcome.result
        decisions = trained.unconstrained.probabilities(rows.held_out).argmax(1)
        plain = assess_decisions(trained.unconstrained, decisions, rows.held_out, auditing, aside).result
    comparison = [
        Comparison(name="model", train_rows=trained.fair.rows, **_figures(outcome.result, options)),
        Comparison(name="everything", train_rows=everything.fair.rows, **_figures(on_all, options)),
        Comparison(name="unconstrained", train_rows=trained.fair.rows, **_figures(plain, options)),
    ]
    result = FairResult(
        learner=options.learner,
        constraint=options.constraint,
        train_rows=trained.fair.rows,
        held_out="split" if test is None else "test",
        inputs=model_inputs(trained.fair),
        classes=list(rows.target.classes),
        left_out_columns=trained.left_out,
        learning_curve=trained.curve[:: -math.ceil(len(trained.curve) / CURVE_POINTS) or -1][::-1],
        comparison=comparison,
        audit=rows.audit,
        test=outcome.result,
        everything=on_all,
    )
    notes = [*rows.notes, *outcome.notes]
    if trained.stopped_early or everything.stopped_early:
        notes.insert(0, "Time ran out before training converged. Give it more with --seconds.")
    if not options.blind:
        notes.append(f"The model takes {quoted(rows.target.protected)} as an input; --blind leaves it out.")
    headline = _headline(result) + (f" {outcome.headline}" if outcome.checks else "")
    return Outcome(result, headline, outcome.checks, list(dict.fromkeys(notes)))


def _stage(context: Context, start: float, end: float) -> Context:
    return replace(
        context, progress=lambda share, message: context.progress(start + share * (end - start), message)
    )


def _train(rows: Rows, chosen: Ints, options: FairOptions, seconds: float, context: Context) -> Trained:
    table, steps = rows.table.take(chosen), count()
    for name in (rows.label.column, rows.target.protected):
        if len(table.categories(name).labels) < 2:
            raise InputError(
                f"The {table.rows:,} training rows have fewer than two values of {quoted(name)}. "
                "Add rows, or keep more sources with --filter or --max-bad."
            )
    budget = Budget(
        options.epochs or STEPS,
        time.monotonic() + seconds,
        lambda loss, logits: context.progress(1 - 0.98 ** next(steps), "Training"),
    )
    return train(table, rows.source[chosen], rows.label.codes[chosen], rows.target, options, budget)


def _figures(result: FairnessResult, options: FairOptions) -> dict[str, float | None]:
    (attribute,) = result.attributes
    rated = [(group.rates.get("accuracy"), group.rows - group.missing_labels) for group in attribute.groups]
    known = [(rate.value, rows) for rate, rows in rated if rate is not None]
    gap = attribute.gaps.get(options.constraint)
    return {
        "accuracy": sum(value * rows for value, rows in known) / sum(rows for _, rows in known),
        "worst_group_accuracy": min(value for value, _ in known),
        "worst_cell_accuracy": attribute.worst_cell.accuracy.value if attribute.worst_cell else None,
        "gap": None if gap is None else gap.value,
    }


def _headline(result: FairResult) -> str:
    def figures(entry: Comparison) -> str:
        if result.learner == "group_dro" and entry.worst_cell_accuracy is not None:
            return f"{entry.accuracy:.1%} accurate, and {entry.worst_cell_accuracy:.1%} in its worst cell"
        gap = "no measurable gap" if entry.gap is None else f"a gap of {entry.gap:.3f}"
        return f"{entry.accuracy:.1%} accurate, with {gap} in {result.constraint.replace('_', ' ')}"

    model, everything, unconstrained = result.comparison
    if result.audit is not None and everything.train_rows > model.train_rows:
        kept, total = sum(source.kept for source in result.audit.sources), len(result.audit.sources)
        return (
            f"Trained on {kept:,} of {total:,} sources, the model is {figures(model)}; "
            f"trained on all, it would be {figures(everything)}."
        )
    return f"The model is {figures(model)}; with no fairness aim, it would be {figures(unconstrained)}."
