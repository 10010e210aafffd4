"""The robustness report."""

from assay.schemas.robustness import ClassResult, Counts, CurvePoint, RobustnessResult, format_eps
from assay_app.reports.document import (
    Account,
    Bands,
    Block,
    Cell,
    Charts,
    Facts,
    Gallery,
    Lines,
    Paragraph,
    Section,
    Series,
    Strip,
    Table,
    Tiles,
    Tone,
)
from assay_app.reports.wording import bound, count, percent, share_cell, words

_NORMS = {"l2": "L2", "linf": "L∞"}
_BANDS: dict[str, Tone] = {
    "certified": "good",
    "unknown": "doubt",
    "broken": "bad",
    "misclassified": "neutral",
}
_CLASS_COLUMNS = 6


def describe_robustness(result: RobustnessResult, title: str = "Robustness") -> Account:
    evidence = [
        Section(f"{title} by size of change", _curve(result)),
        Section("By class", [_classes(result)]),
    ]
    if result.gallery:
        evidence.append(Section("Counterexamples", [_gallery(result)]))
    evidence.append(Section("The model", [_model(result)]))
    return Account(title, evidence, _method(result), _limits(result))


def _curve(result: RobustnessResult) -> list[Block]:
    eps_label = f"eps ({_NORMS[result.norm]})"
    first, last = result.curve[0], result.curve[-1]

    def tile(point: CurvePoint) -> tuple[str, Cell]:
        if result.only == "attack":
            return f"Not broken at {format_eps(point.eps)}", share_cell(point.unbroken_accuracy)
        return f"Certified at {format_eps(point.eps)}", share_cell(point.certified_accuracy)

    tiles = [
        ("Examples", Cell(count(result.examples))),
        ("Accuracy", share_cell(result.accuracy)),
        *dict(map(tile, (first, last))).items(),
    ]
    clean = Counts(
        eps=0, certified=result.correct, unknown=0, broken=0, misclassified=result.examples - result.correct
    )
    points = [clean, *result.curve] if first.eps else list(result.curve)
    bands = Bands(
        "What became of the examples",
        eps_label,
        [format_eps(point.eps) for point in points],
        [
            (words(status), tone, [getattr(point, status) / result.examples for point in points])
            for status, tone in _BANDS.items()
        ],
    )
    radii, start = [point.eps for point in points], [result.accuracy] if first.eps else []
    brackets = [
        Series(name, radii, [share.value for share in shares], shares)
        for name, shares in {
            "At least (certified)": start + [point.certified_accuracy for point in result.curve],
            "At most (not broken)": start + [point.unbroken_accuracy for point in result.curve],
        }.items()
    ]
    rows: list[list[str | Cell]] = [
        [
            format_eps(point.eps),
            *(
                Cell(count(getattr(point, status)), percent(getattr(point, status) / result.examples))
                for status in _BANDS
            ),
            _robust_accuracy(point),
        ]
        for point in result.curve
    ]
    return [
        Tiles(tiles),
        Paragraph(f"Allowed: {result.threat_model[:1].lower()}{result.threat_model[1:]}"),
        Charts(
            [bands, Lines("Accuracy under the worst change", eps_label, brackets)],
            "Certified: proved to keep its class. Broken: a change that fools the model was found. "
            "Unknown: neither. Misclassified: wrong without any change. Whiskers are 95% intervals.",
        ),
        Table(
            f"{count(result.examples)} examples, {count(result.correct)} classified correctly",
            [eps_label, *map(words, _BANDS), "Robust accuracy"],
            rows,
            caption="On these examples, the true robust accuracy lies in the last column's range.",
            brief=True,
        ),
    ]


def _robust_accuracy(point: CurvePoint) -> str:
    least, most = percent(point.certified_accuracy.value), percent(point.unbroken_accuracy.value)
    return f"{least} to {most}" if point.unknown else least


def _classes(result: RobustnessResult) -> Table:
    last = len(result.curve) - 1
    shown = sorted({round(step * last / (_CLASS_COLUMNS - 1)) for step in range(_CLASS_COLUMNS)})
    status = "broken" if result.only == "attack" else "certified"

    def row(group: ClassResult) -> list[str | Cell]:
        cells = [
            Cell(
                percent(getattr(point, status) / group.examples),
                "" if result.only else f"{count(point.broken)} broken",
            )
            for point in (group.curve[index] for index in shown)
        ]
        return [group.name, count(group.examples), share_cell(group.accuracy), *cells]

    def strength(group: ClassResult) -> float:
        held = (point.unknown if result.only == "attack" else point.certified for point in group.curve)
        return sum(held) / group.examples

    at = [f"{words(status)} at {format_eps(result.curve[index].eps)}" for index in shown]
    rows = [row(group) for group in sorted(result.classes, key=strength)]
    return Table("", ["Class", "Examples", "Accuracy", *at], rows, caption="The weakest class comes first.")


def _gallery(result: RobustnessResult) -> Gallery:
    strips = [
        Strip(
            f"Example {image.index}, changed by {image.distance:.3g}",
            [
                (image.original_png, f"Original: {image.label}"),
                (image.difference_png, "The change"),
                (image.adversarial_png, f"Taken for: {image.predicted}"),
            ],
        )
        for image in result.gallery
    ]
    caption = (
        "The smallest changes that fooled the model. The middle image is stretched so that it can be seen."
    )
    return Gallery(strips, caption)


def _model(result: RobustnessResult) -> Facts:
    model, lipschitz = result.model, result.lipschitz_bound
    proofs = [
        (
            f"Proofs at {format_eps(point.eps)}",
            ", ".join(f"{count(n)} {name}" for name, n in point.proved_by.items()),
        )
        for point in result.curve[:: 1 + len(result.curve) // 8]
        if point.proved_by
    ]
    return Facts(
        [
            ("Input", " × ".join(map(str, model.input_shape))),
            ("Classes", count(model.classes)),
            ("Parameters", f"{count(model.parameters)} ({model.precision})"),
            ("Layers", ", ".join(f"{number} {layer}" for layer, number in model.layers.items())),
            (
                "L2 Lipschitz bound",
                result.no_bound_reason or "Not computed"
                if lipschitz is None
                else bound(lipschitz, upper=True),
            ),
            *proofs,
        ]
    )


def _method(result: RobustnessResult) -> list[str]:
    steps = []
    if result.only != "attack":
        steps.append(
            "An example is certified when a bound on the model's outputs shows that no allowed change "
            f"can make another class win. {result.arithmetic or ''}"
        )
    if result.only != "certify":
        steps.append(
            "An example is broken when a gradient attack finds an allowed change that the uploaded "
            "file, run by onnxruntime, classifies wrongly."
        )
    if result.self_checked:
        steps.append(
            f"As a self-check, the {count(result.self_checked)} narrowest certificates were attacked, "
            "and held."
        )
    return [*steps, "Intervals on accuracies are Clopper and Pearson's, at 95%."]


def _limits(result: RobustnessResult) -> list[str]:
    limits = [
        f"A certificate covers changes up to eps in the {_NORMS[result.norm]} norm, round that one example. "
        "It says nothing of rotations, new lighting or other kinds of data.",
        "Unknown does not mean safe: a stronger attack may break those examples, or a stronger proof "
        "certify them.",
        "The intervals carry over to new data only if these examples are a random sample of it, "
        "and the model was not trained on them.",
    ]
    if result.only:
        limits.append("No proofs were tried." if result.only == "attack" else "No attack was run.")
    if result.timed_out:
        limits.append("Time ran out, so a larger budget may decide some of the unknown examples.")
    return limits
