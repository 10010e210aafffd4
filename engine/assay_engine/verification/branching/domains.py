"""The domains that wait to be bounded, deepest first, so that few wait at once."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from assay_engine.verification.program.operators import take_columns


@dataclass(frozen=True, eq=False)
class Domains:
    """`state` is on the job's device. The rest are (domains,), on the CPU."""

    state: Tensor
    """(3, open neurons, domains), in float32: low, high and θ."""
    goal: Tensor
    depth: Tensor
    """Its splits."""
    bound: Tensor
    """The last estimate: its own, or its parent's."""
    tightenings: Tensor
    """How often it has come back since its last split, tightened or with nothing to split."""
    tightened_at: Tensor
    """The depth of the last tightening."""

    def __len__(self) -> int:
        return len(self.goal)

    def __getitem__(self, index: Tensor) -> "Domains":
        chosen = take_columns(self.state.flatten(0, 1), index.to(self.state.device))
        return Domains(chosen.view(*self.state.shape[:2], len(index)), *(part[index] for part in self.labels))

    @property
    def labels(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)[1:]]


class Frontier:
    """Each domain's state stays in its slot of one store, so that a step copies only its own batch."""

    def __init__(self, roots: Domains, owner: Tensor) -> None:
        """`owner` is the case of each goal."""
        self.owner = owner
        self.store = roots.state.permute(2, 0, 1).contiguous()
        self.slots, self.labels = torch.arange(len(roots)), roots.labels

    @property
    def cases(self) -> Tensor:
        """The case of each waiting domain."""
        return self.owner[self.labels[0]]

    @property
    def domain_bytes(self) -> int:
        return self.store.shape[1:].numel() * self.store.element_size()

    def push(self, domains: Domains) -> None:
        used = torch.zeros(max(len(self.store), len(self.slots) + len(domains)), dtype=torch.bool)
        if len(used) > len(self.store):
            grown = self.store.new_empty(len(used) * 5 // 4, *self.store.shape[1:])
            grown[: len(self.store)] = self.store
            self.store = grown
        slots = (~used.index_fill_(0, self.slots, True)).nonzero()[: len(domains), 0]
        self.store[slots.to(self.store.device)] = domains.state.permute(2, 0, 1)
        self.slots = torch.cat([self.slots, slots])
        self.labels = [torch.cat(pair) for pair in zip(self.labels, domains.labels, strict=True)]

    def pop(self, count: int) -> Domains:
        """The same number from each case, as far as it has them: its latest, which are its deepest."""
        cases, order = self.cases.flip(0).sort(stable=True)
        rank = torch.arange(len(cases)) - torch.searchsorted(cases, cases)
        chosen = len(cases) - 1 - order[rank.argsort(stable=True)[:count]]
        state = self.store[self.slots[chosen].to(self.store.device)].permute(1, 2, 0).contiguous()
        domains = Domains(state, *(part[chosen] for part in self.labels))
        self.keep(torch.ones_like(self.slots, dtype=torch.bool).index_fill_(0, chosen, False))
        return domains

    def keep(self, mask: Tensor) -> None:
        self.slots, self.labels = self.slots[mask], [part[mask] for part in self.labels]


def rounded_down(values: Tensor) -> Tensor:
    """float32 values that are no larger."""
    near = values.float()
    return near.where(near <= values, near.nextafter(near.new_tensor(-torch.inf)))
