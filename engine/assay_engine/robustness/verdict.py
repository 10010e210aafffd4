"""What a robustness result says in words: its gate, its headline and its caveats."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from assay.schemas.base import Check, Verdict, overall_verdict
from assay.schemas.robustness import CurvePoint, RobustnessOptions, RobustnessResult, format_eps
from assay_engine.robustness.matching import Matched
from assay_engine.robustness.plan import Findings

NORM_NAMES = {"l2": "L2", "linf": "L∞"}
# Accuracy counts as near chance until it has come this share of the way from chance to perfect.
NEAR_CHANCE = 0.2


@dataclass(frozen=True)
class Advice:
    """What the report tells its reader to do, which depends on the command that asked for it."""

    near_chance_aside: str = " (check the normalisation and the layout)"
    near_chance: str = "Does it expect another normalisation (--mean and --std), layout or order of classes?"
    out_of_time: str = "Raise --budget."
    little_proved: str = (
        "Ordinary networks are hard to certify: try a smaller --eps or, for L2, assay train aol."
    )


def gate(result: RobustnessResult, minimum: float | None) -> list[Check]:
    if minimum is None:
        return []
    checks = []
    for point in result.curve:
        verdict: Verdict = "pass" if point.certified_accuracy.value >= minimum else "fail"
        detail = (
            f"{point.certified:,} of {result.examples:,} examples ({point.certified_accuracy.value:.1%}) "
            f"are certified, and the gate asks for {minimum * 100:g}%"
        )
        if verdict == "fail" and result.timed_out and point.unbroken_accuracy.value >= minimum:
            verdict = "inconclusive"
            detail += f"; time ran out with {point.unknown:,} unknown, which could meet it"
        checks.append(
            Check(name=f"certified at eps {format_eps(point.eps)}", verdict=verdict, detail=f"{detail}.")
        )
    return checks


def near_chance(findings: Findings, classes: int) -> bool:
    """Chance is a guess among the classes, or the model's own predictions dealt out at random."""
    y, predicted = findings.counterexamples.y.numpy(), findings.predicted.numpy()
    chance = 1 / classes
    if len(np.unique(y)) > 1:
        dealt = np.bincount(y, minlength=classes) @ np.bincount(predicted[predicted >= 0], minlength=classes)
        chance = max(chance, float(dealt) / len(y) ** 2)
    return bool((y == predicted).mean() < chance + NEAR_CHANCE * (1 - chance))


def _first_change(result: RobustnessResult) -> CurvePoint:
    return next((point for point in result.curve if point.eps), result.curve[0])


def headline(result: RobustnessResult, findings: Findings, checks: list[Check], advice: Advice) -> str:
    """It speaks of the eps that decided the gate, or else of the smallest that allows a change."""
    point = _first_change(result)
    if checks:
        verdicts = [check.verdict for check in checks]
        worst = overall_verdict(verdicts)
        point = result.curve[verdicts.index(worst) if worst in ("fail", "inconclusive") else -1]
    clean = f"{result.accuracy.value:.1%} of {result.examples:,} examples are classified correctly"
    if near_chance(findings, result.model.classes):
        clean = f"Only {clean}, which is near chance{advice.near_chance_aside}"
    proved = f"{point.certified_accuracy.value:.1%} are proved to stay so"
    standing = f"{point.unbroken_accuracy.value:.1%} withstand the attack"
    if result.only == "certify":
        finding = proved
    elif findings.radii:
        finding = f"{proved} and {standing}"
    else:
        finding = f"{standing}, and nothing is proved"
    finding += ", as far as the time allowed" if result.timed_out else ""
    return f"{clean}; at {NORM_NAMES[result.norm]} eps {format_eps(point.eps)}, {finding}."


def caveats(
    result: RobustnessResult, findings: Findings, matched: Matched, options: RobustnessOptions, advice: Advice
) -> Iterator[str]:
    examples, model = matched.examples, matched.model
    if near_chance(findings, result.model.classes):
        yield (
            f"The model is right on only {result.accuracy.value:.1%} of the clean examples, which is near "
            f"chance. {advice.near_chance}"
        )
    if result.timed_out:
        yield (
            f"Time ran out after {options.budget:g} s, and what was undecided is unknown. "
            + advice.out_of_time
        )
    if cause := findings.obstacle or findings.limitation:
        yield cause
    elif not (result.only or result.timed_out) and 2 * _first_change(result).unknown > result.correct:
        yield f"Most examples are unknown: neither proved nor broken. {advice.little_proved}"
    if undefined := int((findings.predicted < 0).sum()):
        yield f"The model gives NaN for {undefined:,} examples, which count as misclassified."
    if model.single_logit:
        yield f"The model has one output, which was read as class 1 above {model.referee.head.threshold:g}."
    unranged_images = examples.x.ndim > 2 and not examples.pixels and not options.range
    if unranged_images and examples.x.min() >= 0 and examples.x.max() <= 1:
        yield "The data are floats, so changes were not kept in [0, 1]. For pixels, add --range '*=0:1'."
    if findings.radius.any() and not result.self_checked:
        yield "The attack on the narrowest certificates, which checks them, did not finish in its time."
    if (kept := len(findings.counterexamples.inputs)) < result.curve[-1].broken:
        yield f"adversarial.npz holds {kept:,} of the {result.curve[-1].broken:,} counterexamples."
    yield from examples.notes
