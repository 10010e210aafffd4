"""α,β-CROWN on one of our networks, through its Python interface, with neither MIP nor cuts."""

import contextlib
import io
import sys

import torch

from benchmarks.crown_peer import StandardModule

ANSWERS = {"verified": "holds", "safe": "holds", "falsified": "violated", "unsafe": "violated"}
# As in its own configuration for ACAS Xu.
ON_INPUTS = {
    "solver__batch_size": 16384,
    "solver__bound_prop_method": "crown",
    "bab__branching__method": "naive",
    "bab__branching__input_split__enable": True,
    "bab__branching__input_split__reorder_bab": True,
    "bab__clip_n_verify__clip_input_domain__enabled": True,
    "attack__pgd_order": "after",
    "attack__pgd_restarts": 10000,
    "attack__pgd_restart_when_stuck": True,
}


def solve(network, seconds, device="cpu", settings=None, **spec):
    """`holds`, `violated` or `unknown`. `spec` goes to its `VerificationSpec.build_spec`."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        torch.enable_grad(),
    ):
        from abcrown import ABCrownSolver, ConfigBuilder, VerificationSpec

        # Its reader of properties follows the global settings.
        ConfigBuilder.from_defaults()
        sys.modules["arguments"].Config["general"]["device"] = device
        config = ConfigBuilder.from_defaults().set(
            general__device=device,
            general__complete_verifier="bab",
            bab__timeout=seconds,
            solver__batch_size=256 if device == "cpu" else 2048,
        )
        solver = ABCrownSolver(
            VerificationSpec.build_spec(**spec), StandardModule(network), config=config.set(**settings or {})
        )
        return ANSWERS.get(solver.solve().status.split("-")[0].split()[0], "unknown")
