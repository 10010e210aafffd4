"""How often the calibrated verdict is right: false alarms, attacks caught, and sources that really drift.

python -m benchmarks.sources_trust [--full] [false_alarms | attacks | blind | drift]...

--full draws four times as many bundles.
"""

import sys
from copy import deepcopy
from itertools import combinations, product

import numpy as np
from scipy.stats import hypergeom

from assay_engine.sources.attacks.adversaries import STRONG, attack, draw_trigger
from assay_engine.sources.rules import Rule
from benchmarks.harness import print_table
from benchmarks.sources_blind_attacks import BLIND_ATTACKS
from benchmarks.sources_data import (
    DRIFTS,
    RATIOS,
    TABLES,
    blindly_attacked,
    compas,
    deal,
    drifting,
    on_each_core,
    sample_of,
    table,
)

REFERENCE = ("compas", "adult")
FAMILIES = {"strong eight": STRONG, "XOR": ("XOR",), "1% relabelled": ("BD",), "1% planted": ("PT",)}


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


def ceiling(sample, planted, ratio, bundles):
    """The share of those bad sources rejected by an oracle told the trigger, its label and the clean sources.

    It is Fisher's exact test against the clean sources, at the 1% of them that the audit may reject.
    """
    caught = []
    for seed in range(bundles):
        rng = np.random.default_rng([seed, 0])
        bundle, _ = deal(sample, 5, ratio, rng)
        if (trigger := draw_trigger(bundle, deepcopy(rng), planted=planted)) is None:
            continue
        met, label = trigger
        hits, draws = (
            np.add.reduceat(rows, bundle.bounds[:-1]) for rows in (met & (bundle.labels == label), met)
        )
        if planted:
            hits[:2], draws = hits[:2] + np.round(0.01 * bundle.sizes[:2]), bundle.sizes
        else:
            hits[:2] = draws[:2]
        marked, total = hits[:2] + hits[2:].sum(), draws[:2] + draws[2:].sum()
        caught.append(hypergeom.sf(hits[:2] - 1, total, marked, draws[:2]) <= 0.01)
    return np.mean(caught)


def flipped_rates(sample, couples):
    """The shares of flipped and of honest sources rejected, with each couple's labels flipped in turn."""
    flipped, honest = [], []
    for couple in map(list, couples):
        rejected = ~Rule().kept(attack(sample, "FL", couple, np.random.default_rng(0)))
        flipped.append(rejected[couple])
        honest.append(np.delete(rejected, couple))
    return np.mean(flipped), np.mean(honest)


def _false_alarms(name, sources, ratio, bundles):
    return f"{false_alarm_rate(table(name), sources, ratio, bundles):.1%}"


def false_alarms(scale):
    bundles = {name: scale * (250 if name in REFERENCE else 50) for name in TABLES}
    shapes = {
        f"{count} sources, {sizes}": (count, ratio) for count in (5, 21) for sizes, ratio in RATIOS.items()
    }
    found = on_each_core(
        _false_alarms, [(name, *shape, bundles[name]) for name in TABLES for shape in shapes.values()]
    )
    print_table(
        [
            {
                "table": name,
                "bundles each": count,
                **{key: found[name, *shape, count] for key, shape in shapes.items()},
            }
            for name, count in bundles.items()
        ]
    )


def _attacks(name, sizes, scale):
    row = {"table": name, "sizes": sizes}
    for family, adversaries in FAMILIES.items():
        bundles = scale * (4 if len(adversaries) > 1 else 25) * (8 if name == "compas" else 1)
        rates = rejection_rates(table(name), adversaries, RATIOS[sizes], bundles)
        row[family] = "{:.1%} / {:.1%}".format(*rates) if rates else ""
        if rates and adversaries[0] in ("BD", "PT"):
            row[family] += f" ({ceiling(table(name), adversaries == ('PT',), RATIOS[sizes], bundles):.0%})"
    return row


def attacks(scale):
    print_table(list(on_each_core(_attacks, product(TABLES, RATIOS, [scale])).values()))


def blind_rejections(name, attack_name, ratio, bundles):
    """(bundles, 5): which sources are rejected, the first two being bad. Empty if it does not apply."""
    draws = (blindly_attacked(name, attack_name, ratio, seed) for seed in range(bundles))
    return np.array([~Rule().kept(bundle) for bundle in draws if bundle is not None]).reshape(-1, 5)


def blind(scale):
    found = on_each_core(blind_rejections, product(TABLES, BLIND_ATTACKS, RATIOS.values(), [2 * scale]))
    rows = []
    for attack_name in BLIND_ATTACKS:
        rows.append({"attack": attack_name})
        for sizes, ratio in RATIOS.items():
            rejected = np.vstack([found[name, attack_name, ratio, 2 * scale] for name in TABLES])
            rows[-1][sizes] = f"{rejected[:, :2].mean():.1%} / {rejected[:, 2:].mean():.1%}"
    print_table(rows)


def _drift(columns, source, step):
    sample = drifting(columns, source)
    couples = list(combinations(range(sample.sources), 2))[::step]
    flipped, honest = flipped_rates(sample, couples)
    return {
        "table": f"Adult, {columns}",
        "by": source,
        "couples flipped": len(couples),
        "flipped rejected": f"{flipped:.1%}",
        "honest rejected": f"{honest:.1%}",
    }


def drift(scale):
    quarters = compas()
    kept = Rule().kept(sample_of(quarters, "two_year_recid", "sex", "quarter"))
    print("COMPAS by quarter, rejected:", *np.unique(quarters["quarter"])[~kept], end="\n\n")
    print_table(list(on_each_core(_drift, [(*case, 8 // scale) for case in DRIFTS]).values()))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (false_alarms, attacks, blind, drift)}
    for name in [word for word in sys.argv[1:] if word != "--full"] or parts:
        parts[name](4 if "--full" in sys.argv else 1)
