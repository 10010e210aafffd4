"""Small tables with known counts."""


def selections(**groups):
    """`a=(12, 20)` is a group in which 12 of 20 are selected."""
    return {
        "group": [name for name, (_, rows) in groups.items() for _ in range(rows)],
        "prediction": [int(row < selected) for selected, rows in groups.values() for row in range(rows)],
    }


def confusion(**groups):
    """`a=(tn, fp, fn, tp)`."""
    rows = [
        (name, cell // 2, cell % 2)
        for name, counts in groups.items()
        for cell, count in enumerate(counts)
        for _ in range(count)
    ]
    return dict(zip(("group", "label", "prediction"), map(list, zip(*rows, strict=True)), strict=True))


def first(outcome):
    return outcome.result.attributes[0]


def verdicts(outcome):
    return [check.verdict for check in outcome.checks]
