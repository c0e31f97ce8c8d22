"""The micro-kernel that every product ends in: a few positions by a few vectors of channels, held in registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relay, tir

from .code import Code, Memory, Register, div, splat
from .units import LINE, Unit, ceil_div

#: Nested loops of a reduction, outermost first: (extent, stride in the input).
Levels = Sequence[tuple[int, int]]
#: For each position, a register for each vector of channels.
Sums = list[list[Register]]


@dataclass(frozen=True)
class Tiling:
    """``count`` positions cut into tiles whose sizes differ by at most one, and the tiles dealt into blocks.

    49 positions become 6, 6, 6, 6, 5, 5, 5, 5, 5: nothing is padded, and no tile is too small to fill the pipeline.
    """

    count: int
    most: int
    #: The most tiles in a block. A block shares one pass over the weights.
    block: int = 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.count, self.most)

    @property
    def size(self) -> int:
        return ceil_div(self.count, self.tiles)

    @property
    def full(self) -> int:
        """How many tiles have the larger size. They come first."""
        return self.count - self.tiles * (self.size - 1)

    @property
    def blocks(self) -> int:
        return ceil_div(self.tiles, self.block)

    @property
    def per_block(self) -> int:
        return ceil_div(self.tiles, self.blocks)

    def span(self, code: Code, block: Any) -> tuple[Any, Any]:
        """A block's first tile, and how many it has."""
        base, extra = divmod(self.tiles, self.blocks)
        if not extra:
            return code.let(block * base), base
        # The longer blocks are spread out, so that threads, which take consecutive blocks, get equal work.
        first = code.let(block * base + div(block * extra, self.blocks))
        return first, code.let((block + 1) * base + div((block + 1) * extra, self.blocks) - first)

    def start(self, tile: Any) -> Any:
        if self.full == self.tiles:
            return tile * self.size
        return tile * (self.size - 1) + (min(tile, self.full) if isinstance(tile, int) else tir.min(tile, self.full))

    def size_of(self, tile: Any) -> Any:
        return self.size if self.full == self.tiles else self.start(tile + 1) - self.start(tile)

    def sizes(self, code: Code, tile: Any) -> Iterator[int]:
        """Opens one branch for each size that ``tile`` can have."""
        if self.full == self.tiles:
            yield self.size
            return
        with code.when(tile < self.full):
            yield self.size
        with code.otherwise():
            yield self.size - 1

    def cycles(self, vectors: int, unit: Unit) -> float:
        """For one step of the reduction over all tiles: two multiply-adds or two loads a cycle, with latency 4."""

        def step(rows: int) -> float:
            loads = vectors + rows / (4 if unit.by_lane else 1)
            return max(rows * vectors / 2, loads / 2, 4) + 0.15 * loads / 2

        return self.full * step(self.size) + (self.tiles - self.full) * step(self.size - 1)


def merged(levels: Levels) -> list[tuple[int, int]]:
    result: list[tuple[int, int]] = []
    for extent, stride in levels:
        if result and result[-1][1] == extent * stride:
            result[-1] = result[-1][0] * extent, stride
        elif extent > 1:
            result.append((extent, stride))
    return result or [(1, 1)]


@dataclass(frozen=True)
class Product:
    """Multiplies rows of ``data`` by a panel of ``weight``, laid out as (reduction, vectors * lanes)."""

    code: Code
    unit: Unit
    data: Memory
    weight: Memory
    levels: Levels
    vectors: int
    #: How many tiles use each panel. Between them they prefetch the next, so that memory is read at an even pace.
    #: None do if this is 0, for weights that stay in the cache.
    sharers: int

    @property
    def width(self) -> int:
        return self.vectors * self.unit.lanes

    @property
    def panel(self) -> int:
        return self.width * math.prod(extent for extent, _ in self.levels)

    def zeros(self, rows: int) -> Sums:
        return [[self.code.register(splat(0, self.unit.lanes)) for _ in range(self.vectors)] for _ in range(rows)]

    def run(self, rows: Sequence[Any], panel: Any, sharer: Any, ahead: Any = None, sums: Sums | None = None) -> Sums:
        """The sums for each row, given as an offset into ``data``. ``ahead`` is the panel that comes next."""
        code = self.code
        *outer, (extent, stride) = merged(self.levels)
        unroll = next((steps for steps in (4, 3, 2) if extent % steps == 0), 1)
        if self.unit.by_lane and stride == 1 and extent < 8:  # such as a first layer's row of taps
            unroll = extent
        pace = ceil_div(unroll * self.width, self.sharers) if self.sharers else 0
        if self.sharers == 1:
            ahead = panel + 1024
        elif ahead is None:
            ahead = panel + self.panel
        totals = sums or self.zeros(len(rows))
        zero = tir.const(0, "int32")
        at = code.register(zero + panel)
        fetch = code.register(zero + ahead + sharer * (self.panel // max(self.sharers, 1)))

        def nest(levels: Levels, offset: Any) -> None:
            if levels:
                with code.loop(levels[0][0]) as index:
                    nest(levels[1:], offset + index * levels[0][1])
                return
            base = code.let(offset)
            for line in range(0, pace, LINE):
                self.weight.prefetch(fetch.get() + line)
            self._steps(totals, [row + base for row in rows], at.get(), unroll, stride)
            at.set(at.get() + unroll * self.width)
            fetch.set(fetch.get() + pace)

        nest([*outer, (extent // unroll, stride * unroll)], 0)
        return totals

    def _lanes(self, row: Any, steps: int) -> Iterator[Any]:
        """Consecutive inputs as lanes of a few loads. The last load overlaps the one before, to stay in bounds."""
        size = 4 if steps >= 4 else 2
        for step in range(0, steps, size):
            first = min(step, steps - size)
            held = self.code.register(self.data.load(row + first, size)).get()
            for lane in range(step - first, size):
                yield tir.Shuffle([held], [lane])

    def _steps(self, sums: Sums, rows: list[Any], at: Any, steps: int, stride: int) -> None:
        lanes = self.unit.lanes
        packed = self.unit.by_lane and steps > 1 and stride == 1
        held = [self._lanes(row, steps) for row in rows] if packed else []
        for step in range(steps):
            weights = [
                self.code.register(self.weight.load(at + (step * self.width + vector * lanes), lanes)).get()
                for vector in range(self.vectors)
            ]
            for index, row in enumerate(rows):
                scalar = next(held[index]) if packed else self.data.load(row + step * stride)
                factor = splat(scalar, lanes)
                for total, weight in zip(sums[index], weights, strict=True):
                    total.set(tir.Add(tir.Mul(factor, weight), total.get()))


def vector_choices(channels: int, unit: Unit) -> list[int]:
    """Widths of a tile, in vectors, that waste little on ``channels``."""
    needed = ceil_div(channels, unit.lanes)
    choices = [count for count in (1, 2, 3, 4, 6) if count <= needed and unit.rows(count) >= 3]
    return [count for count in choices if ceil_div(needed, count) * count <= needed * 1.15]


def split_outputs(weight: Any, outputs: int, rest: int, width: int) -> Any:
    """(outputs, rest) weights as (panels, width, rest), with zeros for the channels that fill the last panel."""
    panels = ceil_div(outputs, width)
    weight = relay.nn.pad(relay.reshape(weight, (outputs, rest)), ((0, panels * width - outputs), (0, 0)))
    return relay.reshape(weight, (panels, width, rest))


def overlap(compute: float, memory: float) -> float:
    """Cycles for arithmetic and a prefetched stream of weights together."""
    return max(compute, memory) + 0.25 * min(compute, memory)
