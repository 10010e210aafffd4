"""The robustness job: a model and labelled examples in, the bands of a curve out."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from assay.schemas.robustness import ModelSummary, RobustnessOptions, RobustnessResult, Target
from assay_engine.data.examples.reading import Examples, read_examples
from assay_engine.errors import check_limit
from assay_engine.job import Context, InputFile, Outcome
from assay_engine.models.loading import Model
from assay_engine.models.network.layers import Conv, Dense
from assay_engine.robustness.inputs import threat
from assay_engine.robustness.inputs.matching import match
from assay_engine.robustness.inputs.targets import with_targets
from assay_engine.robustness.plan import Findings, Plan
from assay_engine.robustness.report import tally, verdict
from assay_engine.robustness.report.artefacts import write_artefacts
from assay_engine.robustness.report.chance import measure_skill
from assay_engine.robustness.report.gallery import gallery
from assay_engine.robustness.report.properties import export_properties
from assay_engine.verification.certifier import ARITHMETIC

USUAL_ADVICE = verdict.Advice()


def run_robustness(
    model: InputFile, data: InputFile, options: RobustnessOptions, context: Context
) -> Outcome[RobustnessResult]:
    context.progress(0, "Reading the data")
    # Under --target, the limit applies to the examples that count.
    limit = None if options.target else options.limit
    examples = read_examples(data, options, context.limits, label=options.label, limit=limit)
    return assess(model, examples, options, context)


def assess(
    model: InputFile,
    examples: Examples,
    options: RobustnessOptions,
    context: Context,
    advice: verdict.Advice = USUAL_ADVICE,
) -> Outcome[RobustnessResult]:
    """The same job on examples in memory. All are used, unless --target chooses among them."""
    curve = options.radii
    check_limit(context.limits, "eps_values", len(curve), "values of eps")
    context.progress(0, "Loading the model")
    # Once glibc has freed a block this large, it reuses such blocks instead of faulting in new ones.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    # A value too large for the file's type becomes infinite, as it would for the file's user.
    with torch.no_grad(), _without_tf32(), np.errstate(over="ignore", invalid="ignore"):
        everything = match(model, examples, options, context.limits)
        matched = with_targets(everything, options)
        examples = matched.examples
        region = threat.allowed_region(examples, options)
        exported = export_properties(
            options.export_vnnlib, model, matched, region, options, context, matched.targets
        )
        findings = Plan(matched, matched.network(), region, options, context).run()
        # The examples of one class cannot show whether the model tells classes apart.
        predicted = everything.predictions() if matched.targets else findings.predicted.numpy()

    status, correct = tally.statuses(findings, curve), int(findings.correct.sum())
    names = matched.class_names
    targets = [Target(from_class=names[source], to_class=names[rival]) for source, rival in matched.targets]
    no_bound_reason = _no_bound_reason(findings, options)
    result = RobustnessResult(
        norm=options.norm,
        targets=targets,
        examples=len(examples.y),
        correct=correct,
        accuracy=tally.share(correct, len(examples.y)),
        lipschitz_bound=None if no_bound_reason else findings.lipschitz_bound,
        no_bound_reason=no_bound_reason,
        curve=tally.curve_points(findings, curve, status),
        classes=tally.class_results(findings, names, curve, status),
        only=options.only,
        timed_out=findings.timed_out and bool((status == tally.UNKNOWN).any()),
        branching=findings.branching,
        threat_model=threat.describe(examples, options, targets),
        arithmetic=_arithmetic(findings, matched.model),
        self_checked=findings.self_checked,
        model=_summary(matched.model),
        gallery=gallery(matched, findings.counterexamples, names)
        if options.show_rows or _are_images(examples)
        else [],
    )
    write_artefacts(context.output, examples, findings, curve, status)
    skill = measure_skill(everything.examples.y, predicted, result.model.classes)
    with np.errstate(over="ignore"):
        flaw = verdict.lack_of_skill(skill, result, everything)
    checks = verdict.gate(result, findings, options.min_certified, flaw)
    notes = [*verdict.caveats(result, findings, skill, matched, options, advice), *exported]
    return Outcome(result, verdict.headline(result, findings, skill, flaw, checks, advice), checks, notes)


def _are_images(examples: Examples) -> bool:
    """A table's row may fill a model's grid too, and its picture would show one person's values."""
    return examples.pixels or examples.x.ndim > 2


@contextmanager
def _without_tf32() -> Iterator[None]:
    """A GPU's default for convolutions keeps 10 bits, far coarser than the margins that are searched for."""
    before = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def _no_bound_reason(findings: Findings, options: RobustnessOptions) -> str | None:
    if options.only == "attack":
        return "The proofs were not run."
    if findings.lipschitz_bound is not None and not math.isfinite(findings.lipschitz_bound):
        return "The bound is too large for a floating-point number."
    return findings.obstacle


def _arithmetic(findings: Findings, model: Model) -> str | None:
    if not findings.radii:
        return None
    return (
        f"{ARITHMETIC} To allow for the file's {model.precision}, each also keeps a logit gap of at least "
        f"{findings.slack:.2g}, several times the rounding error seen in onnxruntime near this data, "
        "and more as the file's values can grow within eps."
    )


def _summary(model: Model) -> ModelSummary:
    network = model.network
    weighted = [node.layer for node in network.nodes if isinstance(node.layer, Dense | Conv)]
    return ModelSummary(
        input_shape=list(network.input_shape),
        classes=network.classes,
        parameters=sum(layer.weight.numel() + len(layer.bias) for layer in weighted),
        layers=Counter(node.layer.name for node in network.nodes[1:]),
        precision=model.precision,
    )
