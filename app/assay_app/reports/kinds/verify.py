"""The report on a VNN-LIB property."""

from assay.schemas.verify import Answer, VerifyResult
from assay_app.reports.comparison import Figures
from assay_app.reports.document import Account, Block, Cell, Facts, Paragraph, Section, Tiles, Tone
from assay_app.reports.wording import bound, count, words

_TONES: dict[Answer, Tone] = {"holds": "good", "violated": "bad", "unknown": "doubt"}
_METHOD = (
    "A VNN-LIB property describes the unsafe case. It is multiplied out into disjuncts: each is a box of "
    "inputs, with linear conditions on the model's output that must all be met.",
    "Random points and gradient descent look for an input that meets a disjunct. Branch and bound then "
    "divides each box, by its inputs or by the network's neurons, until linear bounds refute every part or "
    "a counterexample turns up.",
    "A counterexample counts only once onnxruntime has confirmed it on the uploaded file.",
)
_LIMITS = (
    "The answer is about this property's boxes and conditions, and says nothing of other inputs.",
    "A proof is about the model's weights in exact arithmetic, and is confirmed in float64. It covers the "
    "cast of inputs to the file's type, rules out overflow, and keeps a gap of several times the rounding "
    "error seen in onnxruntime. That gap is measured, and another runtime may round differently.",
)


def describe_verify(result: VerifyResult) -> Account:
    refuted = f"{count(result.refuted)} of {count(result.disjuncts)}"
    tiles = [("Answer", Cell(words(result.answer), tone=_TONES[result.answer]))]
    if result.answer != "violated":
        tiles.append(("Disjuncts refuted", Cell(refuted)))
    finding: list[Block] = [Tiles(tiles)]
    if result.answer == "violated":
        saved = "counterexample.npz holds the input as x, and the file's output there as y."
        finding.append(Paragraph(saved, brief=True))
    facts = [
        ("Inputs", f"{count(result.inputs)}, of which {count(result.free_inputs)} can vary"),
        ("Outputs", count(result.outputs)),
        ("Input boxes", count(result.boxes)),
        ("Disjuncts", count(result.disjuncts)),
        ("Layers", ", ".join(f"{count(number)} {name}" for name, number in result.layers.items())),
        ("Precision", result.precision),
    ]
    if result.rounding_gap is not None:
        facts.append(("Gap kept for rounding", f"Up to {bound(result.rounding_gap, upper=True)} an output"))
    evidence = [Section("Answer", finding), Section("Property and model", [Facts(facts)])]
    return Account("Property verification", evidence, _METHOD, _LIMITS)


def verify_figures(result: VerifyResult) -> Figures:
    return {"Answer": words(result.answer), "Disjuncts": result.disjuncts, "Refuted": result.refuted}
