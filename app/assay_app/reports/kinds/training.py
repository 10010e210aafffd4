"""The training reports: the held-out result first, then how the model was trained."""

from collections.abc import Sequence
from dataclasses import replace

from assay.schemas.fair_training import FairResult, FairStep, ModelInput
from assay.schemas.training import LearningPoint, TrainingResult
from assay_app.reports.document import Account, Block, Charts, Facts, Lines, Paragraph, Section, Series, Table
from assay_app.reports.kinds.fairness import describe_fairness
from assay_app.reports.kinds.robustness import describe_robustness
from assay_app.reports.kinds.sources import describe_sources, left_out
from assay_app.reports.wording import count, decimal, percent, words

_HELD_OUT = {"test": "The test data given", "split": "A part of the data that training never saw"}
_ROBUST = {
    "aol": (
        "AOL training",
        "The network is built from almost-orthogonal layers (Prach and Lampert), whose outputs cannot change "
        "faster than their inputs. It is trained to leave a margin between the classes.",
    ),
    "adversarial": (
        "Adversarial training",
        "Each training batch is attacked, and the network learns from the result.",
    ),
}
_JUDGED = "The exported file is then judged on held-out data, like any uploaded model."
_MODELS = {
    "model": "This model",
    "everything": "Trained on every source",
    "unconstrained": "Trained with no fairness aim",
}
_LEARNERS = {
    "regulariser": "The classifier is trained with a penalty on the gap between groups.",
    "resampling": "The classifier is trained on rows reweighted to balance groups and labels.",
    "thresholds": "The classifier is trained freely, and each group then gets its own threshold.",
    "group_dro": "The classifier is trained to lower the loss of its worst group.",
}


def describe_training(result: TrainingResult, model_id: str | None) -> Account:
    title, method = _ROBUST[result.method]
    test = describe_robustness(result.test, "Held-out robustness")
    facts = [
        ("Network", f"The {result.preset} preset" if result.preset else "The uploaded model"),
        ("Training examples", count(result.train_examples)),
        ("Held out", _HELD_OUT[result.held_out]),
        (
            "Length",
            f"{result.epochs:.1f} epochs, {count(result.steps)} steps, {result.training_seconds:,.1f} s",
        ),
        ("Batch size", count(result.batch_size)),
        ("Peak learning rate", f"{result.learning_rate:.3g}"),
        ("Augmentation", words(result.augment)),
        ("Input of model.onnx", f"float32, {' × '.join(map(str, result.input_shape))}"),
        ("Features, in order", ", ".join(result.feature_names or [])),
        ("Classes, in order", ", ".join(result.class_names or [])),
        ("Resumed", "From a checkpoint, after an interruption" if result.resumed else ""),
    ]
    epochs = [point.epoch for point in result.learning_curve]
    training = _training("Epoch", epochs, result.learning_curve, facts, model_id)
    evidence = [test.evidence[0], training, *test.evidence[1:]]
    return Account(title, evidence, [f"{method} {_JUDGED}", *test.method], test.limits)


def describe_fair_training(result: FairResult, model_id: str | None) -> Account:
    test = describe_fairness(result.test)
    rows = [
        [
            _MODELS[row.name],
            count(row.train_rows),
            percent(row.accuracy),
            percent(row.worst_group_accuracy),
            percent(row.worst_cell_accuracy),
            decimal(row.gap),
        ]
        for row in result.comparison
    ]
    headings = [
        "Model",
        "Training rows",
        "Accuracy",
        "In the worst group",
        "In the worst group and label",
        f"{words(result.constraint)} gap",
    ]
    comparison = Table("On the held-out rows", headings, rows, brief=True)
    facts = [
        ("Learner", words(result.learner)),
        ("Training rows", count(result.train_rows)),
        ("Held out", _HELD_OUT[result.held_out]),
        ("Inputs of model.onnx", ", ".join(map(_model_input, result.inputs))),
        ("Classes, in order", ", ".join(result.classes)),
        *left_out(result.left_out_columns),
    ]
    steps = [point.step for point in result.learning_curve]
    evidence = [
        Section("What fairness cost", [comparison]),
        replace(test.evidence[0], title="Held-out fairness"),
        *test.evidence[1:],
        _training("Step", steps, result.learning_curve, facts, model_id),
    ]
    method, limits = [f"{_LEARNERS[result.learner]} {_JUDGED}", *test.method], list(test.limits)
    if result.audit:
        audit = describe_sources(result.audit)
        evidence, method, limits = (
            [*evidence, *audit.evidence],
            [*audit.method, *method],
            [*limits, *audit.limits],
        )
    return Account("Fair training", evidence, method, limits)


def _model_input(given: ModelInput) -> str:
    shape = "" if given.shape == [1] else f", {' × '.join(map(str, given.shape))}"
    return f"{given.name} ({given.type}{shape})"


def _training(
    unit: str,
    x: Sequence[float],
    curve: Sequence[LearningPoint | FairStep],
    facts: list[tuple[str, str]],
    model_id: str | None,
) -> Section:
    loss = Lines("Loss", unit, [Series("Loss", x, [point.loss for point in curve])], percent=False)
    accuracy = Lines(
        "Accuracy in training", unit, [Series("Accuracy", x, [point.accuracy for point in curve])]
    )
    caption = "Measured on the training data, so these show progress and are no evidence of quality."
    blocks: list[Block] = [Charts([loss, accuracy], caption)] if curve else []
    blocks.append(Facts(facts))
    if model_id:
        blocks.append(Paragraph(f"The trained model is stored as {model_id}.", brief=True))
    return Section("Training", blocks)
