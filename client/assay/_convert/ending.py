"""How a torch module makes its output, for one that has no ONNX form whose structure would show it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from assay_engine.models.outputs.kinds import ANY, UNIT, Span

SPANS: dict[str, Span] = {
    "sigmoid": UNIT, "special_expit": UNIT, "hardsigmoid": UNIT, "softmax": UNIT, "tanh": (-1, 1),
    "softsign": (-1, 1), "relu": (0, math.inf), "exp": (0, math.inf), "softplus": (0, math.inf),
    "log_softmax": (-math.inf, 0), "log_sigmoid": (-math.inf, 0),
}  # fmt: skip
KEEP_VALUES = (
    "view", "reshape", "flatten", "ravel", "squeeze", "unsqueeze", "getitem", "select", "contiguous", "clone",
    "detach", "dropout", "float", "double", "half", "to", "type", "cpu",
)  # fmt: skip
LINEAR = ("linear", "matmul", "mm", "mv", "addmm", "conv1d", "conv2d")
SCALINGS = ("mul", "rmul", "div", "truediv", "neg", "batch_norm", "masked_fill", "mean", "sum")
SUMS = ("add", "radd", "sub", "rsub", "cat", "stack")


@dataclass(frozen=True)
class Ending:
    function: str = ""
    """The last one that changed the values."""
    discrete: bool = False
    """Whether they are integers or booleans, or only cast from such."""
    linear_in_layers: bool = False
    """Whether linear layers give them, though scaled, averaged or masked."""

    @property
    def span(self) -> Span:
        return SPANS.get(self.function, ANY)

    @property
    def linear(self) -> bool:
        return self.function in LINEAR


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # Each tensor is kept, so that no later one gets its id.
        self.made: dict[int, tuple[torch.Tensor, Ending]] = {}

    def ending(self, value: object) -> Ending:
        return self.made[id(value)][1] if id(value) in self.made else Ending()

    def _is_linear(self, name: str, args: Any) -> bool:
        given = args[0] if args and isinstance(args[0], list | tuple) else args
        endings = [self.ending(each) for each in given]
        if name in LINEAR:
            return all(each.function != "softmax" for each in endings)
        # Weights and constants have no function behind them.
        computed = [each for each in endings if each.function and not each.discrete]
        fits = bool(computed) if name in SUMS else name in SCALINGS and len(computed) == 1
        return fits and all(each.linear_in_layers for each in computed)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            name = getattr(func, "__name__", "").strip("_")
            if not result.is_floating_point():
                ending = Ending(name, discrete=True)
            elif name in KEEP_VALUES and args:
                ending = self.ending(args[0])
            else:
                ending = Ending(name, linear_in_layers=self._is_linear(name, args))
            self.made[id(result)] = result, ending
        return result


def ending_of(module: torch.nn.Module, batch: torch.Tensor) -> Ending:
    with torch.no_grad(), torch.random.fork_rng(devices=[]), _Recorder() as recorder:
        output = module(batch)
    ending: Ending = recorder.ending(output)
    return ending if output.is_floating_point() else Ending(ending.function, discrete=True)
