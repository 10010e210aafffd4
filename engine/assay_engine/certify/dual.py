"""The box-and-ball dual: CROWN with tuned lower slopes and, in L2, a ball round each block (after SDP-CROWN).

A row is a linear function of the logits of one example. Every choice of the slopes α in [0, 1] and the
multipliers λ > 0 gives a valid bound on it, so they are tuned in float32 and then confirmed in float64.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from assay_engine.certify.boxes import Boxes
from assay_engine.certify.lines import Lines
from assay_engine.certify.program import Program, pull_back
from assay_engine.networks.layers import PRelu

_TINY = 1e-18
"""Keeps divisors positive, and its square is still a float32."""


@dataclass
class Choices:
    """α (neurons, rows) and λ (rows,) of each block. Missing ones are filled in with a first guess."""

    slopes: dict[int, Tensor] = field(default_factory=dict)
    multipliers: dict[int, Tensor] = field(default_factory=dict)

    def select(self, rows: Tensor, dtype: torch.dtype) -> "Choices":
        slopes = {at: value.index_select(1, rows).to(dtype) for at, value in self.slopes.items()}
        return Choices(slopes, {at: value[rows].to(dtype) for at, value in self.multipliers.items()})


class _Kink(NamedTuple):
    """A ReLU's clean input z moves by [low, high], and so reaches `below` under zero and `above` over it."""

    z: Tensor
    low: Tensor
    high: Tensor
    below: Tensor
    above: Tensor
    span: Tensor | None
    """In L2, the squared axes of the block's ball."""


class _Parabola(NamedTuple):
    """The term d² / 2·width that was added to a line, and where the sum touches the ReLU's two arms."""

    left: Tensor
    right: Tensor
    width: Tensor
    used: Tensor


class _Line(NamedTuple):
    """What stood in for a block's activation in the last bound."""

    slope: Tensor
    offset: Tensor
    is_lower: Tensor | None = None
    parabola: _Parabola | None = None


class Dual:
    """Rows (classes, rows), each of one of the `examples` in `boxes`, in the precision of `program`."""

    def __init__(
        self, program: Program, boxes: Boxes, examples: Tensor, rows: Tensor, choices: Choices
    ) -> None:
        self.program, self.choices = program, choices
        self.rows = rows.to(program.blocks[0].bias)

        def take(values: Tensor) -> Tensor:
            return values.gather(1, examples.expand(len(values), -1)).to(self.rows)

        self.eps, self.is_l2 = boxes.eps[examples].to(self.rows), boxes.gains is not None
        self.room = take(boxes.low[0]), take(boxes.high[0])
        self.kinks: dict[int, _Kink] = {}
        self.fixed: dict[int, Lines] = {}
        for at, lines in boxes.lines.items():
            if isinstance(program.blocks[at].activation, PRelu):
                z, low, high = take(boxes.z[at]), take(boxes.low[at]), take(boxes.high[at])
                span = (boxes.gains[at].axes.to(self.rows) * self.eps).square_() if boxes.gains else None
                self.kinks[at] = _Kink(z, low, high, (z + low).neg_().relu_(), (z + high).relu_(), span)
            else:
                self.fixed[at] = Lines(*map(take, lines))
        self.lines: dict[int, _Line] = {}
        self.total, self.worst = torch.zeros_like(self.eps), self.room[0]

    def bound(self) -> Tensor:
        """A lower bound (rows,) on how far each row moves from its clean value."""
        self.total = torch.zeros_like(self.eps)
        coefficients = pull_back(self.program.whole, self.rows, self._through)
        low, high = self.room
        if not self.is_l2:
            self.worst = torch.lerp(high, low, coefficients.sign().relu_())
            return self.total + (coefficients * self.worst).sum(0)
        # For any t > 0, c·δ + (‖δ‖² − eps²) / 2t is below c·δ on the ball, and least on the box at clamp(−t·c).
        step, length = torch.ones_like(self.eps), coefficients.square().sum(0)
        for _ in range(3):
            step = (step * self.eps / length.sqrt().clamp(min=_TINY)).clamp(max=1 / _TINY)
            self.worst = (coefficients * -step).clamp_(low, high)
            length = self.worst.square().sum(0)
        return self.total + (coefficients * self.worst).sum(0) + (length - self.eps.square()) / (2 * step)

    def improve(self, rate: Tensor) -> None:
        """Step each row's choices uphill by its `rate`.

        By the envelope theorem, the gradient comes from running the worst input forward along the last lines:
        α gains from the sign of z + d, and λ from how far the touching points overfill the ball.
        """
        moves = [self.worst]
        for position, block in enumerate(self.program.blocks[1:-1], 1):
            move = block.linear(moves)
            if position not in self.lines:
                moves.append(move)
                continue
            slope, offset, is_lower, parabola = self.lines[position]
            output = torch.addcmul(offset, slope, move)
            if is_lower is not None:
                uphill = (self.kinks[position].z + move).sign_().mul_(is_lower)
                self.choices.slopes[position].addcmul_(uphill, rate).clamp_(0, 1)
            if parabola is not None and (span := self.kinks[position].span) is not None:
                left, right, width, used = parabola
                squares = (
                    move.clamp(left, right).mul_(left + right).addcmul_(left, right, value=-1).mul_(used)
                )
                output.addcdiv_(squares, width, value=0.5)
                filled = squares.div_(span).sum(0).nan_to_num_(1.0).clamp_(0.02, 20)
                power = torch.where(filled < 0.25, 0.6, 0.35) * rate.sign()
                self.choices.multipliers[position].mul_(filled**power).clamp_(min=_TINY)
            moves.append(output if block.leak is None else torch.lerp(output, move, block.leak))

    def _through(self, position: int, coefficients: Tensor) -> Tensor:
        if position in self.fixed:
            lines, upper = self.fixed[position], coefficients < 0
            line = _Line(lines.slope + upper * lines.extra_slope, lines.offset + upper * lines.extra_offset)
            leak, share = None, coefficients
        elif position in self.kinks:
            # f(p) = leak·p + (1 − leak)·relu(p)
            leak = self.program.blocks[position].leak
            share = coefficients if leak is None else coefficients * (1 - leak)
            line = self._relu_line(position, share)
        else:
            return coefficients
        self.lines[position] = line
        self.total += (share * line.offset).sum(0)
        return share.mul_(line.slope) if leak is None else coefficients.mul_(leak).addcmul_(share, line.slope)

    def _relu_line(self, position: int, coefficients: Tensor) -> _Line:
        """Positive coefficients take α·(z + d), which is below relu(z + d). Negative ones need a line above."""
        z, _, _, below, above, span = self.kinks[position]
        if position not in self.choices.slopes:
            self.choices.slopes[position] = _chord(below, above)
        if span is None:
            slope, parabola = _chord(below, above), None
            lift = torch.maximum(slope * below, (1 - slope).mul_(above))
        else:
            slope, lift, parabola = self._with_parabola(position, coefficients.neg().relu_(), span)
        is_lower = coefficients.sign().relu_()
        slope.lerp_(self.choices.slopes[position], is_lower)
        offset = lift.addcmul_(lift, is_lower, value=-1).addcmul_(slope, z).sub_(z.relu())
        return _Line(slope, offset, is_lower, parabola)

    def _with_parabola(self, position: int, size: Tensor, span: Tensor) -> tuple[Tensor, Tensor, _Parabola]:
        """A slope and lift with relu(z + d) ≤ slope·(z + d) + lift + d² / 2w on the box.

        With w = size·axis² / λ the squares of all neurons together cost at most λ/2, since Σ (d / axis)² ≤ 1.
        The slope is about that of the parabola which touches both arms. The lift is exact for any slope: the
        larger of the two arms' maxima, each at a clamped vertex.
        """
        z, low, high, below, above, _ = self.kinks[position]
        width = size * span
        if position not in self.choices.multipliers:
            exposed = torch.minimum(below, above).sign_().mul_(size).mul_(width)
            self.choices.multipliers[position] = 0.2 * exposed.sum(0).sqrt() + _TINY
        multiplier = self.choices.multipliers[position]
        self.total -= multiplier / 2
        half = width.div_(multiplier).clamp_(min=_TINY) / 2
        down, up = torch.minimum(below, half), torch.minimum(above, half)
        slope = _chord(down, up).addcdiv_(torch.add(z, down.sub_(up), alpha=0.5), width).clamp_(0, 1)
        rest = 1 - slope
        left, right = (slope * width).neg_().clamp_(min=low), (rest * width).clamp_(max=high)
        on_left = (z + left).mul_(slope).addcdiv_(left * left, width, value=0.5).neg_()
        on_right = (z + right).mul_(rest).addcdiv_(right * right, width, value=-0.5)
        used = size.mul_(slope).mul_(rest).sign_()
        return slope, on_left.clamp_(min=on_right), _Parabola(left, right, width, used)


def _chord(below: Tensor, above: Tensor) -> Tensor:
    return above / (above + below).add_(_TINY)
