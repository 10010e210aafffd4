"""How often the calibrated verdict is right: false alarms, attacks caught, and sources that really drift.

python -m benchmarks.sources_trust [false_alarms | attacks | drift]...
"""

import sys
from itertools import combinations, product

import numpy as np

from assay_engine.sources.adversaries import STRONG, attack
from assay_engine.sources.rules import Rule
from benchmarks.harness import print_table
from benchmarks.sources_data import TABLES, adult, adult_as_published, compas, deal, sample_of, table

REFERENCE = ("compas", "adult")
RATIOS = {"equal": 1, "30:1": 30}


def false_alarm_rate(sample, sources, ratio, bundles):
    """The share of clean bundles in which any source is rejected."""
    draws = (deal(sample, sources, ratio, np.random.default_rng(seed))[0] for seed in range(bundles))
    return np.mean([not Rule().kept(bundle).all() for bundle in draws])


def rejection_rates(sample, adversaries, ratio, bundles):
    """The shares of bad and of clean sources rejected, with two of five bad. None if no adversary applies."""
    bad, clean = [], []
    for (index, name), seed in product(enumerate(adversaries), range(bundles)):
        rng = np.random.default_rng([seed, index])
        bundle, _ = deal(sample, 5, ratio, rng)
        if (attacked := attack(bundle, name, [0, 1], rng)) is not None:
            rejected = ~Rule().kept(attacked)
            bad.append(rejected[:2])
            clean.append(rejected[2:])
    return (np.mean(bad), np.mean(clean)) if bad else None


def flipped_rates(sample, couples):
    """The shares of flipped and of honest sources rejected, with each couple's labels flipped in turn."""
    flipped, honest = [], []
    for couple in map(list, couples):
        rejected = ~Rule().kept(attack(sample, "FL", couple, np.random.default_rng(0)))
        flipped.append(rejected[couple])
        honest.append(np.delete(rejected, couple))
    return np.mean(flipped), np.mean(honest)


def false_alarms():
    rows = []
    for name in TABLES:
        bundles = 1_000 if name in REFERENCE else 100
        rates = {
            f"{sources} sources, {sizes}": f"{false_alarm_rate(table(name), sources, ratio, bundles):.1%}"
            for sources, (sizes, ratio) in product((5, 21), RATIOS.items())
        }
        rows.append({"table": name, "bundles each": bundles, **rates})
    print_table(rows)


def attacks():
    families = {"strong eight": STRONG, "XOR": ["XOR"], "1% relabelled": ["BD"], "1% planted": ["PT"]}
    rows = []
    for name, (sizes, ratio) in product(TABLES, RATIOS.items()):
        row = {"table": name, "sizes": sizes}
        for family, adversaries in families.items():
            bundles = (50 if name in REFERENCE else 10) * (2 if len(adversaries) == 1 else 1)
            rates = rejection_rates(table(name), adversaries, ratio, bundles)
            row[f"{family}: bad / clean"] = "{:.1%} / {:.1%}".format(*rates) if rates else ""
        rows.append(row)
    print_table(rows)


def drift():
    quarters = compas()
    kept = Rule().kept(sample_of(quarters, "two_year_recid", "sex", "quarter"))
    print("COMPAS by quarter, rejected:", *np.unique(quarters["quarter"])[~kept], end="\n\n")
    census, rows = adult(), []
    cases = [
        (
            "Adult, the paper's columns",
            adult_as_published().assign(occupation=census["occupation"]),
            "occupation",
        ),
        ("Adult, all columns", census, "occupation"),
        ("Adult, all columns", census, "workclass"),
        ("Adult, all columns", census.drop(columns="education-num"), "education"),
    ]
    for name, frame, source in cases:
        sample = sample_of(frame, "income", "sex", source)
        couples = list(combinations(range(sample.sources), 2))[:: 2 if source == "occupation" else 6]
        flipped, honest = flipped_rates(sample, couples)
        rows.append(
            {
                "table": name,
                "by": source,
                "couples flipped": len(couples),
                "flipped rejected": f"{flipped:.1%}",
                "honest rejected": f"{honest:.1%}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (false_alarms, attacks, drift)}
    for name in sys.argv[1:] or parts:
        parts[name]()
