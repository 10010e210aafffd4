"""The boxes that wait to be split, of all cases together."""

from typing import NamedTuple

import torch
from torch import Tensor


class Domains(NamedTuple):
    case: Tensor
    depth: Tensor
    axis: Tensor
    """The input to split next, or −1 for a root, which is first bounded whole."""
    value: Tensor
    """The least that a goal was seen to be, in the box or near it."""
    low: Tensor
    high: Tensor
    goals: Tensor
    """(domains, most goals of a case): which of its case's goals are still to be proved."""
    ends: Tensor
    """(domains, 2, hidden neurons): bounds on the pre-activations."""

    def take(self, rows: Tensor) -> "Domains":
        return Domains(*(part.index_select(0, rows) for part in self))


class Queue:
    """Domains stay in their slots, so that a step copies only its own batch. A free slot's case is −1."""

    def __init__(self, roots: Domains, cases: int, roomy_bytes: int) -> None:
        """Past `roomy_bytes` it goes depth first, and so grows by no more than a batch for each level."""
        self.slots = roots
        self.roomy = roomy_bytes * len(roots.case) // max(1, self.nbytes)
        self.served = roots.case.new_zeros(cases)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.slots)

    def counts(self) -> Tensor:
        return torch.bincount(self.slots.case + 1, minlength=len(self.served) + 1)[1:]

    def remove(self, cases: Tensor) -> None:
        """`cases` is a mask."""
        self.slots.case.masked_fill_(cases[self.slots.case], -1)

    def pop(self, count: int) -> Domains:
        """An even share from each case: its domains nearest to a counterexample, or else its deepest."""
        used = (self.slots.case >= 0).nonzero()[:, 0]
        if len(used) > count:
            key = -self.slots.depth if len(used) > self.roomy else self.slots.value
            used = used[key[used].argsort()]
            case, order = self.slots.case[used].sort(stable=True)
            rank = torch.arange(len(case), device=case.device) - torch.searchsorted(case, case)
            # Where there are more cases than places, they take turns.
            turn = rank * (self.served.max() + 1) + self.served[case]
            used = used[order[turn.topk(count, largest=False, sorted=False).indices]]
        taken = self.slots.take(used)
        self.served[taken.case] += 1
        self.slots.case[used] = -1
        return taken

    def push(self, domains: Domains) -> None:
        size, count = len(self.slots.case), len(domains.case)
        free = (self.slots.case < 0).nonzero()[:count, 0]
        if len(free) < count:
            more = max(count, size // 2)
            self.slots = Domains(*(torch.cat([p, p.new_empty(more, *p.shape[1:])]) for p in self.slots))
            self.slots.case[size:] = -1
            free = (self.slots.case < 0).nonzero()[:count, 0]
        for slots, part in zip(self.slots, domains, strict=True):
            slots.index_copy_(0, free, part)
