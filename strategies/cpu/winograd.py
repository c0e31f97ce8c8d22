"""Winograd convolution, F(2,3) to F(6,3), with a tile size of its own for each axis, at stride 1 or 2.

A block of tiles is transformed, multiplied and transformed back while it is still in cache. Padding is read as zeros
by the input transform, so the input is never copied.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from tvm import relay, tir

from tvm_schedhub import Packed, Workload

from . import transforms, units
from .code import Code, Memory, div, splat
from .fusion import Output
from .gemm import Product, Tiling, overlap, split_outputs, vector_choices
from .knobs import define, divisors, even_blocks, ladder
from .units import LINE, Unit, ceil_div


def applies(workload: Workload, unit: Unit) -> bool:
    conv = workload.conv
    blocked = min(units.block(conv.channels), units.block(conv.out_channels)) > 1
    saves = any(taps > stride for taps, stride in zip(conv.kernel, conv.strides, strict=True))
    return blocked and saves and conv.dilation == (1, 1) and max(conv.strides) <= 2 and max(conv.kernel) <= 7


def _tile_choices(taps: int, stride: int, size: int) -> list[int]:
    most = transforms.MAX_SIZE - ceil_div(taps, stride) + 1
    return [1] if taps <= stride else list(range(2, min(most, max(size, 2)) + 1))


def knobs(cfg: Any, workload: Workload, unit: Unit) -> None:
    define_for(cfg, workload.conv, unit)


def define_for(cfg: Any, conv: Any, unit: Unit) -> None:
    heights, widths = map(_tile_choices, conv.kernel, conv.strides, (conv.out_height, conv.out_width))
    vectors = vector_choices(conv.out_channels, unit)
    kernels = (_sized(conv, unit, *choice) for choice in itertools.product(heights, widths, vectors))
    best = min(kernels, key=Kernel.cycles)
    most_tiles = Kernel(conv, unit, heights[0], widths[0], vectors[-1], 1, 1).tiling.tiles
    define(cfg, "tile_h", heights, best.tile_h)
    define(cfg, "tile_w", widths, best.tile_w)
    define(cfg, "vectors", vectors, best.vectors)
    define(cfg, "block", ladder(min(most_tiles, 33)), best.block)
    define(
        cfg, "group", [count for count in (1, 2, 4, 8) if count * unit.lanes <= conv.out_channels] or [1], best.group
    )


def _sized(conv: Any, unit: Unit, tile_h: int, tile_w: int, vectors: int) -> Kernel:
    """Blocks that fit L2, unless the weights are so large that reading them again costs more."""
    probe = Kernel(conv, unit, tile_h, tile_w, vectors, 1, 1)
    fitting = unit.l2 * 0.6 / (4 * probe.points * conv.channels * probe.tiling.size)
    least = 4 if probe.weight_bytes < 8 * unit.l2 else 9
    block = even_blocks(probe.tiling.tiles, min(max(fitting, least), 9))
    return Kernel(conv, unit, tile_h, tile_w, vectors, min(block, 33), 1 if fitting >= block else 4)


@dataclass(frozen=True)
class Kernel:
    conv: Any
    unit: Unit
    tile_h: int
    tile_w: int
    vectors: int
    block: int
    #: The most panels that are multiplied before their outputs are transformed. More reuse the inputs while in L2.
    group: int
    #: 2 to store only the largest of each 2x2 outputs. The tile's sides must then be even.
    pool: int = 1

    @classmethod
    def of(cls, cfg: Any, workload: Workload, unit: Unit) -> Kernel:
        return cls.for_conv(cfg, workload.conv, unit)

    @classmethod
    def for_conv(cls, cfg: Any, conv: Any, unit: Unit) -> Kernel:
        return cls(conv, unit, *(cfg[name].val for name in ("tile_h", "tile_w", "vectors", "block", "group")))

    @property
    def patch(self) -> tuple[int, int]:
        """The rows and columns of a transformed tile."""
        down, across = self._transforms()
        return len(down.input), len(across.input)

    @property
    def points(self) -> int:
        return math.prod(self.patch)

    @property
    def grid(self) -> tuple[int, int]:
        return ceil_div(self.conv.out_height, self.tile_h), ceil_div(self.conv.out_width, self.tile_w)

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling(self.conv.batch * math.prod(self.grid), self.unit.rows(self.vectors), self.block)

    @property
    def width(self) -> int:
        return self.vectors * self.unit.lanes

    @property
    def panels(self) -> int:
        return ceil_div(self.conv.out_channels, self.width)

    @property
    def grouped(self) -> int:
        return divisors(self.panels, self.group)[-1]

    @property
    def weight_bytes(self) -> int:
        return 4 * self.points * self.conv.channels * self.panels * self.width

    @property
    def out_shape(self) -> tuple[int, ...]:
        conv = self.conv
        return units.shape(conv.batch, conv.out_channels, conv.out_height // self.pool, conv.out_width // self.pool)

    def cycles(self) -> float:
        conv, tiling = self.conv, self.tiling
        stores = tiling.count * self.vectors + tiling.tiles * 10
        products = self.points * self.panels * (conv.channels * tiling.cycles(self.vectors, self.unit) + stores)
        lanes = self.unit.lanes
        vectors = conv.channels / min(lanes, units.block(conv.channels)) + 0.8 * conv.out_channels / lanes
        around = tiling.count * self.points * vectors * (2.5 + 0.2 * sum(self.patch) / max(conv.strides) ** 2)
        again = self.weight_bytes * (tiling.blocks - 1) / 16 if self.weight_bytes > self.unit.l2 else 0
        return overlap(products, self.weight_bytes / self.unit.bandwidth + again) + around

    def _transforms(self) -> list[transforms.Transform]:
        return list(map(transforms.transform, (self.tile_h, self.tile_w), self.conv.kernel, self.conv.strides))

    def pack(self, weight: Any) -> Packed:
        conv, taps = self.conv, math.prod(self.conv.kernel)
        matrix = np.kron(*(np.array(each.kernel, "float64") for each in self._transforms())).astype("float32")
        weight = split_outputs(weight, conv.out_channels, conv.channels * taps, self.width)
        weight = relay.transpose(relay.reshape(weight, (self.panels, self.width, conv.channels, taps)), (3, 0, 2, 1))
        weight = relay.nn.matmul(relay.const(matrix), relay.reshape(weight, (taps, -1)))
        weight = relay.transpose(relay.reshape(weight, (self.points, self.panels // self.grouped, -1)), (1, 0, 2))
        return Packed(weight, units.layout(conv.channels), units.layout(conv.out_channels))

    def _corner(self, code: Code, tile: Any) -> tuple[Any, Any, Any]:
        """A tile's image, and its first row and column in the output."""
        tile = code.let(tir.const(0, "int32") + tile)
        line = code.let(div(tile, self.grid[1]))
        image = code.let(div(line, self.grid[0])) if self.conv.batch > 1 else 0
        return (
            image,
            code.let((line - image * self.grid[0]) * self.tile_h),
            code.let((tile - line * self.grid[1]) * self.tile_w),
        )

    def _transform_input(
        self, code: Code, data: Memory, into: Memory, at: Any, stride: int, tile: Any, plane: Any, between: Memory
    ) -> None:
        conv, block = self.conv, units.block(self.conv.channels)
        lanes, columns, (down, across) = min(self.unit.lanes, block), self.patch[1], self._transforms()
        image, top, left = self._corner(code, tile)
        height, width = len(down.input[0]), len(across.input[0])
        left = code.let(left * conv.strides[1] - conv.padding[1])
        last_left = (self.grid[1] - 1) * self.tile_w * conv.strides[1] - conv.padding[1]
        origin = code.let(((image * (conv.channels // block) + plane) * conv.height * conv.width + left) * block)

        def read(offset: Any, column: int) -> Any:
            value = data.load(offset + column * block, lanes)
            inside = [left >= -column] * (column < conv.padding[1])
            inside += [left < conv.width - column] * (last_left + column >= conv.width)
            if not inside:
                return value
            held = code.register(splat(0, lanes))
            with code.when(tir.all(*inside)):
                held.set(value)
            return held.get()

        with code.loop(height) as row:
            y = code.let(top * conv.strides[0] + row - conv.padding[0])
            with code.when(tir.all(y >= 0, y < conv.height)), code.loop(block // lanes) as part:
                offset = code.let(origin + y * (conv.width * block) + part * lanes)
                # The hardware does not follow this many rows at once, so each part asks for some of the next tile.
                share = ceil_div(self.tile_w * conv.strides[1] * lanes, LINE)
                for line in range(share):
                    data.prefetch(offset + part * (share * LINE - lanes) + (width * block + line * LINE))
                values = [read(offset, column) for column in range(width)]
                for column, value in enumerate(transforms.apply(code, across.input, values, lanes)):
                    between.store((row * columns + column) * block + part * lanes, value)
            with code.otherwise(), code.loop(columns * block // lanes) as index:
                between.store(row * columns * block + index * lanes, splat(0, lanes))
        with code.loop(columns) as column, code.loop(block // lanes) as part:
            values = [between.load((row * columns + column) * block + part * lanes, lanes) for row in range(height)]
            offset = code.let(at + column * stride + part * lanes)
            for row, value in enumerate(transforms.apply(code, down.input, values, lanes)):
                into.store(offset + row * columns * stride, value)

    def _transform_output(
        self, code: Code, sums: Memory, at: Any, stride: int, out: Output, tile: Any, channel: Any, between: Memory
    ) -> None:
        conv, lanes, width = self.conv, self.unit.lanes, self.width
        (rows, columns), (down, across) = self.patch, self._transforms()
        pool, (image, top, left) = self.pool, self._corner(code, tile)
        # From here on, in stored outputs.
        top, left, tile_h, tile_w = div(top, pool), div(left, pool), self.tile_h // pool, self.tile_w // pool
        out_height, out_width = conv.out_height // pool, conv.out_width // pool
        with code.loop(columns) as column:
            with code.when(column < tile_w):
                following = code.let(top * out_width + left + tile_w + column)
                for row, step in itertools.product(range(tile_h), range(0, width, LINE)):
                    out.prefetch(image, channel + step, following + row * out_width)
            with code.loop(self.vectors) as vector:
                offset = code.let(at + column * stride + vector * lanes)
                values = [sums.load(offset + row * columns * stride, lanes) for row in range(rows)]
                for row, value in enumerate(transforms.apply(code, down.output, values, lanes)):
                    between.store((row * columns + column) * width + vector * lanes, value)
        height = code.let(tir.min(out_height - top, tile_h)) if self.grid[0] * tile_h > out_height else tile_h
        always = out_width - (self.grid[1] - 1) * tile_w
        with code.loop(height) as row, code.loop(self.vectors) as vector:
            lines = []
            for line in range(pool):
                start = (row * pool + line) * (columns * width) + vector * lanes
                values = [between.load(start + column * width, lanes) for column in range(columns)]
                lines.append(transforms.apply(code, across.output, values, lanes))
            position, first = code.let((top + row) * out_width + left), code.let(channel + vector * lanes)
            for column in range(tile_w):
                value = reduce(tir.max, (each for line in lines for each in line[column * pool : (column + 1) * pool]))
                with code.when(column < always or left < out_width - column):
                    out.store(image, first, position + column, value, conv.out_channels % width != 0)

    @property
    def _slots(self) -> int:
        return self.tiling.per_block * self.tiling.size

    @property
    def _strides(self) -> list[int]:
        """From point to point, in inputs and in sums. An odd number of lines keeps them in different cache sets."""
        sizes = self.conv.channels, self.grouped * self.width
        return [(ceil_div(self._slots * size, LINE) | 1) * LINE for size in sizes]

    def _multiply(
        self, code: Code, inputs: Memory, weight: Memory, sums: Memory, group: Any, first: Any, tiles: Any
    ) -> None:
        """For a block of tiles and a group of panels."""
        channels, tiling, block = self.conv.channels, self.tiling, units.block(self.conv.channels)
        input_stride, sum_stride = self._strides
        levels = [(channels // block, tiling.size * block), (block, 1)]
        product = Product(code, self.unit, inputs, weight, levels, self.vectors, tiling.per_block)
        with code.loop(self.points) as point, code.loop(self.grouped) as member, code.loop(tiles) as tile:
            base = code.let(point * input_stride + tile * (tiling.size * channels))
            to = code.let(point * sum_stride + (member * self._slots + tile * tiling.size) * self.width)
            panel = ((group * self.points + point) * self.grouped + member) * product.panel
            for size in tiling.sizes(code, first + tile):
                totals = product.run([base + row * block for row in range(size)], panel, tile)
                for offset, total in enumerate(itertools.chain(*totals)):
                    sums.store(to + offset * self.unit.lanes, total.get())

    def write(self, code: Code, data: Memory, weight: Memory, out: Output) -> None:
        conv, tiling, block = self.conv, self.tiling, units.block(self.conv.channels)
        planes, groups, slots = conv.channels // block, self.panels // self.grouped, self._slots
        input_stride, sum_stride = self._strides
        # Many blocks are shared out whole. With a few, threads share each block's channels.
        whole = tiling.blocks >= 8 or tiling.blocks > groups
        outer, inner = ("parallel", "serial") if whole else ("serial", "parallel")
        with code.loop(tiling.blocks, outer) as index:
            first, tiles = tiling.span(code, index)
            inputs = code.scratch(self.points * input_stride)
            with code.loop(planes, inner) as plane:
                between = code.scratch(self.points * block)
                with code.loop(tiles) as tile, code.loop(tiling.size_of(first + tile)) as row:
                    at = code.let(((tile * planes + plane) * tiling.size + row) * block)
                    position = tiling.start(first + tile) + row
                    self._transform_input(code, data, inputs, at, input_stride, position, plane, between)
            with code.loop(groups, inner) as group:
                sums, between = code.scratch(self.points * sum_stride), code.scratch(self.points * self.width)
                self._multiply(code, inputs, weight, sums, group, first, tiles)
                with code.loop(self.grouped) as member, code.loop(tiles) as tile:
                    channel = code.let((group * self.grouped + member) * self.width)
                    with code.loop(tiling.size_of(first + tile)) as row:
                        at = code.let((member * slots + tile * tiling.size + row) * self.width)
                        position = tiling.start(first + tile) + row
                        self._transform_output(code, sums, at, sum_stride, out, position, channel, between)
