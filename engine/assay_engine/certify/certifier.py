"""The cascade of certificates for one network and region."""

import torch

from assay_engine.certify.lipschitz import NoBoundError, node_bounds
from assay_engine.certify.margin import MarginStage, head_gram
from assay_engine.certify.region import Region
from assay_engine.certify.stage import ARITHMETIC, Proof, Stage
from assay_engine.networks.graph import Network

__all__ = ["ARITHMETIC", "Certifier", "Proof", "Stage"]


class Certifier:
    """`stages` are the methods that apply to a float64 network, cheapest first.

    Where there is none, `obstacle` says why and `lipschitz_bound` is None. Every proof keeps a logit gap of
    more than `slack`.
    """

    def __init__(self, network: Network, region: Region, device: str = "cpu", slack: float = 0.0) -> None:
        self.obstacle: str | None = None
        self.lipschitz_bound: float | None = None
        self.stages: tuple[Stage, ...] = ()
        try:
            bounds = node_bounds(network)
        except NoBoundError as error:
            self.obstacle = str(error)
            return
        self.lipschitz_bound = bounds[-1]
        gram = head_gram(network, bounds).to(device)
        self.stages = (MarginStage(network.to(torch.float64, device), region, gram, slack),)
