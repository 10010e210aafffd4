"""How often the fairness intervals cover the truth, and how often the gates are wrong, in simulation.

python -m benchmarks.fairness_coverage [TRIALS]

TRIALS is the number of samples of two groups. Designs that cost more get fewer.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from assay.schemas.fairness import DECISIONS_FILE, Decisions, FairnessOptions
from assay_engine.data.table.table import Table
from assay_engine.fairness.groups import gaps
from assay_engine.fairness.groups.gaps import GroupRates
from assay_engine.fairness.groups.heavy_rows import heaviest_rows
from assay_engine.fairness.groups.shares import Design, Shares, estimate
from assay_engine.fairness.job import audit_table
from assay_engine.job import Context
from benchmarks.harness import print_table

TOLERANCE = 0.1
DESIGNS = {
    "2 × 500": [500] * 2,
    "12 × 30": [30] * 12,
    "12 × 200": [200] * 12,
    "6 × 1,000": [1000] * 6,
    "COMPAS's sizes": [3696, 2454, 637, 377, 32, 18],
}


def truths(groups):
    """Fair models; then gaps of exactly the tolerance, where a gate is most often wrong."""
    one_pair = np.append([0.55, 0.45], np.full(groups - 2, 0.5))
    two_levels = np.resize([0.55, 0.45], groups)
    return [np.full(groups, 0.5), np.full(groups, 0.1), one_pair, two_levels, two_levels - 0.4]


def compared(shares):
    return GroupRates("selection_rate", shares, shares, shares)


def binomial(rng, sizes, rates):
    sizes = np.array(sizes, float)
    return compared(
        Shares(rng.binomial(sizes.astype(int), rates).astype(float), sizes, sizes, np.ones(len(sizes)))
    )


def limits(parts):
    return gaps.gap_low(parts), gaps.gap_high(parts)


def covered(bounds, truth):
    low, high = np.transpose(bounds)
    return np.mean((low <= truth + 1e-12) & (truth - 1e-12 <= high))


def independent_rows(name, sizes, trials):
    """The worst of the truths, for each figure."""
    rng = np.random.default_rng(0)
    parity, odds, impact, wrong_pass, wrong_fail = [], [], [], [], []
    for rates in truths(len(sizes)):
        samples = [binomial(rng, sizes, rates) for _ in range(trials)]
        bounds = np.array([limits([sample]) for sample in samples])
        parity.append(covered(bounds, np.ptp(rates)))
        ratios = [(gaps.impact_low(sample), gaps.impact_high(sample)) for sample in samples]
        impact.append(covered(ratios, rates.min() / rates.max()))
        halves = np.array(sizes) // 2
        both = [limits([binomial(rng, halves, rates), binomial(rng, halves, rates)]) for _ in range(trials)]
        odds.append(covered(both, np.ptp(rates)))
        if np.ptp(rates):
            wrong_pass.append(np.mean(bounds[:, 1] < TOLERANCE))
        wrong_fail.append(np.mean(bounds[:, 0] > TOLERANCE))
    figures = {
        "Parity gap covered": min(parity),
        "Equalized-odds gap covered": min(odds),
        "Impact ratio covered": min(impact),
        "Wrong passes": max(wrong_pass),
        "Wrong fails": max(wrong_fail),
    }
    return {"Groups × rows": name, "Samples": f"{trials:,}"} | {
        key: f"{share:.1%}" for key, share in figures.items()
    }


def weighted(spread):
    def draw(rng, rates):
        weight = rng.lognormal(0, spread, len(rates))
        return np.arange(len(rates)), rng.random(len(rates)) < rates, Design(weight, weight**2)

    return draw


def oversampled(rng, rates):
    """Positive rows are five times as likely to be sampled, and weigh a fifth."""
    hit = rng.random(len(rates)) < 5 * rates / (4 * rates + 1)
    weight = np.where(hit, 0.2, 1)
    return np.arange(len(rates)), hit, Design(weight, weight**2)


def heavy_stratum(share, weight, as_people=False):
    """A `share` of rows weigh `weight`, or are people with that many rows. Hits fall on them first."""
    mass = share * weight / (share * weight + 1 - share)

    def draw(rng, rates):
        heavy = rng.random(len(rates)) < share
        heavy_rate = np.minimum(1, rates / mass)
        hit = rng.random(len(rates)) < np.where(heavy, heavy_rate, (rates - mass * heavy_rate) / (1 - mass))
        weights = np.where(heavy, weight, 1)
        if as_people:
            person = np.repeat(np.arange(len(rates)), weights)
            return person, hit[person], Design(person=person)
        return np.arange(len(rates)), hit, Design(weights * 1.0, weights**2.0)

    return draw


def clustered(rows_each, agreement):
    """Each of a person's rows repeats their own outcome with probability `agreement`, or is drawn afresh."""

    def draw(rng, rates):
        person = np.repeat(np.arange(len(rates)), rows_each(rng, len(rates)))
        own, fresh = (rng.random(len(rates)) < rates)[person], rng.random(len(person)) < rates[person]
        return person, np.where(rng.random(len(person)) < agreement, own, fresh), Design(person=person)

    return draw


DEPENDENT = {
    "Log-normal weights, σ = 1": weighted(1),
    "Log-normal weights, σ = 2": weighted(2),
    "Positives oversampled 5 times": oversampled,
    "1 row in 20 weighs 20": heavy_stratum(0.05, 20),
    "1 person in 20 has 20 rows": heavy_stratum(0.05, 20, as_people=True),
    "5 identical rows a person": clustered(lambda rng, people: 5, 1),
    "5 rows a person, correlation 0.25": clustered(lambda rng, people: 5, 0.5),
    "1 to 30 or so rows a person, correlation 0.64": clustered(
        lambda rng, people: rng.geometric(0.2, people), 0.8
    ),
}
DEPENDENT_SAMPLES = [
    (2, 500, [0.55, 0.45]),
    (2, 50, [0.55, 0.45]),
    (2, 50, [0.2, 0.1]),
    (6, 200, [0.55, 0.45] * 3),
]


def group_rates(group, groups, hit, design):
    design = replace(design, heaviest=heaviest_rows(group, groups, design))
    return estimate(group, groups, hit, np.ones(len(hit), bool), design)


def dependent_rows(name, trials):
    rng, draw, line = np.random.default_rng(0), DEPENDENT[name], {"Sampling": name}
    for groups, size, rates in DEPENDENT_SAMPLES:
        group = np.repeat(np.arange(groups), size)
        ours, naive = [], []
        for _ in range(trials):
            unit, hit, design = draw(rng, np.array(rates)[group])
            shares = group_rates(group[unit], groups, hit, design)
            ours.append(limits([compared(shares)]))
            rows = np.bincount(group[unit]).astype(float)
            naive.append(limits([compared(Shares(shares.hits, shares.total, rows, np.ones(groups)))]))
        line[f"{groups} × {size} at {np.mean(rates):g}"] = (
            f"{covered(ours, 0.1):.1%} ({covered(naive, 0.1):.0%})"
        )
    return line


REGRESSIONS = {
    "2 groups": ("demographic_parity", [0.5] * 2, [0.55, 0.45]),
    "12 groups": ("demographic_parity", [0.5] * 12, [0.55, 0.45] * 6),
    "3 groups, the middle one falls": ("demographic_parity", [0.6, 0.55, 0.4], [0.6, 0.45, 0.4]),
    "2 groups, impact ratio": ("impact_ratio", [0.5, 0.45], [0.5, 0.4]),
    "6 groups, impact ratio": ("impact_ratio", [0.5] * 6, [0.5, 0.45] * 3),
}
"""The metric, and the groups' rates before and after. Some pair worsens by exactly the tolerance."""


def regression(name, size, same_rows, trials):
    """Through the whole audit."""
    metric, before, after = REGRESSIONS[name]
    rng, group = np.random.default_rng(0), np.repeat(np.arange(len(before)), size)
    options = FairnessOptions(protected=["group"], prediction="prediction", favourable=1)
    gate = options.model_copy(update={"max_regression": {metric: TOLERANCE}})

    def table(selected):
        return Table(
            "",
            {"group": pa.chunked_array([group]), "prediction": pa.chunked_array([selected * 1])},
            len(group),
        )

    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        context = Context(Path(folder))
        for _ in range(trials):
            merit = rng.random(len(group))
            earlier = audit_table(table(merit < np.take(before, group)), options, context, standalone=True)
            decisions = Decisions.model_validate_json(Path(folder, DECISIONS_FILE).read_bytes())
            baseline = earlier.result.model_copy(update={"decisions": decisions})
            # Other rows come in another order, or they would be paired by position.
            order = slice(None) if same_rows else rng.permutation(len(group))
            merit = merit if same_rows else rng.random(len(group))
            later = table(merit < np.take(after, group)).take(np.arange(len(group))[order])
            verdicts.append(audit_table(later, gate, context, baseline=baseline).checks[0].verdict)
    return {
        "Regression gate": f"{name}, {size:,} rows each, {'the same' if same_rows else 'other'} rows",
        "Wrong passes": f"{verdicts.count('pass') / trials:.1%}",
        "Wrong fails": f"{verdicts.count('fail') / trials:.1%}",
    }


def fair_passes(trials):
    rng = np.random.default_rng(0)
    return np.mean([gaps.gap_high([binomial(rng, [1000] * 6, 0.5)]) <= TOLERANCE for _ in range(trials)])


def main(trials=10_000):
    with ProcessPoolExecutor() as pool:
        independent = [
            pool.submit(independent_rows, name, sizes, trials if len(sizes) == 2 else trials // 5)
            for name, sizes in DESIGNS.items()
        ]
        passes = pool.submit(fair_passes, trials)
        dependent = [pool.submit(dependent_rows, name, trials // 10) for name in DEPENDENT]
        regressions = [
            pool.submit(regression, name, 1000, same_rows, trials // 20)
            for name in REGRESSIONS
            for same_rows in (True, False)
        ]
    passed = passes.result()
    print_table([line.result() for line in independent])
    print(f"A fair model, 6 groups of 1,000 at a rate of 0.5, passes a tolerance of 0.1: {passed:.1%}\n")
    print("Coverage of the parity gap (in brackets, if the rows were taken as independent and equal):\n")
    print_table([line.result() for line in dependent])
    print_table([line.result() for line in regressions])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
