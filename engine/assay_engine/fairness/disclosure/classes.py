"""The name of a class that very few people have is itself their label or prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from assay.schemas.fairness import LEAST_SHOWN, FairnessOptions
from assay_engine.data.table.categories import value_key
from assay_engine.fairness.disclosure.people import some_people
from assay_engine.fairness.disclosure.plan import Disclosure
from assay_engine.fairness.groups.counts import Counts
from assay_engine.fairness.inputs.classes import truth_values
from assay_engine.fairness.inputs.outcomes import Outcomes


def withhold_class_names(
    outcomes: Outcomes, counts: Counts, disclosure: Disclosure, options: FairnessOptions
) -> Outcomes:
    """Number the classes that too few people in the shown groups have, unless an option names them.

    Of two classes, one person is enough: the other class's counts say as much as the name.
    """
    names = outcomes.classes
    if truth_values(names) is not None:
        return outcomes
    in_shown_group = [
        ~np.append(withheld, True)[codes]
        for withheld, codes in zip(disclosure.withheld_groups, counts.codes, strict=False)
    ]
    shown = np.any(in_shown_group, axis=0) & ~disclosure.withheld_cells
    by_label, by_prediction = (
        some_people(np.where(shown, own, -1), len(names), counts.cells)
        for own in (counts.label, counts.prediction)
    )
    held = np.isin(np.arange(len(names)), [counts.label, counts.prediction])
    named = {outcomes.positive, outcomes.favourable, *_given(options.classes, names)}
    least = LEAST_SHOWN if len(names) > 2 else 1
    rare = [
        name
        for at, name in enumerate(names)
        if held[at] and at not in named and len(by_label[at] | by_prediction[at]) < least
    ]
    if not rare:
        return outcomes
    numbered = {name: f"withheld class {number}" for number, name in enumerate(rare, 1)}
    note = f"The name of a class that fewer than {LEAST_SHOWN} shown people have needs --show-rows."
    return replace(
        outcomes,
        classes=tuple(numbered.get(name, name) for name in names),
        only_predicted=tuple(numbered.get(name, name) for name in outcomes.only_predicted),
        notes=(*outcomes.notes, note),
    )


def _given(values: Sequence[str], names: tuple[str, ...]) -> list[int]:
    keys = set(map(value_key, values))
    return [at for at, name in enumerate(names) if value_key(name) in keys]
