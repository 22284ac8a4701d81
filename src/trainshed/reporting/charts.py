"""Chart geometry. The templates render it as SVG, which inherits the page's colours."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from trainshed.problems.regression.metric import format_number

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...]

    @classmethod
    def from_values(cls, values: Iterable[float], min_step: float = 0) -> Self:
        """Build an axis covering `values`, in about four steps of 1, 2 or 5 × a power of ten."""
        values = list(values)
        low, high = min(values), max(values)
        raw_step = max(((high - low) or abs(high) / 10 or 1) / 5, min_step)
        power = 10.0 ** math.floor(math.log10(raw_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= raw_step)
        last = math.ceil(round(high / step, 6))
        first = min(math.floor(round(low / step, 6)), last - 1)
        if first < 0 <= low:
            first, last = 0, max(last, 1)
        return cls(first * step, last * step, tuple(i * step for i in range(first, last + 1)))

    def get_position(self, value: float) -> float:
        """Return the position of `value` on the axis, from 0 to 100."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: dict[str, list[Point]]
    """Keyed by the CSS class that colours each line."""
    percent: bool
    dots: Sequence[Point] = ()

    @classmethod
    def from_epoch_series(
        cls, title: str, lines: dict[str, list[Point]], percent: bool = False
    ) -> Self:
        """Build a per-epoch chart. The y axis starts at zero unless `percent` is set."""
        epochs, values = zip(*(point for line in lines.values() for point in line), strict=True)
        x = Axis.from_values([0, *epochs], min_step=1)
        return cls(title, x, Axis.from_values(values if percent else [0, *values]), lines, percent)

    def get_coordinates(self, line: Sequence[Point]) -> list[Point]:
        """Convert `line` to percentages of the plot's width and height, from its top left."""
        return [(self.x.get_position(x), round(100 - self.y.get_position(y), 2)) for x, y in line]

    def format_tick(self, tick: float) -> str:
        return f"{100 * tick:.4g}%" if self.percent else format_number(tick)
