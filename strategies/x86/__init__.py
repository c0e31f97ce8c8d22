"""Our templates for x86: the shared CPU kernels, sized for SSE, AVX2 or AVX-512."""

from __future__ import annotations

import functools
from typing import Any

from tvm.target import Target
from tvm.target.codegen import target_has_features

from ..cpu import register_all
from ..cpu.units import Unit

AVX512 = Unit(lanes=16, registers=32, l2=1 << 20, bandwidth=4.0)
AVX2 = Unit(lanes=8, registers=16, l2=512 << 10)
# With no fused multiply-add, each product needs a register of its own.
AVX = Unit(lanes=8, registers=15, l2=256 << 10)
SSE = Unit(lanes=4, registers=15, l2=256 << 10)


@functools.cache
def _unit(target: str) -> Unit:
    for feature, unit in ("avx512f", AVX512), ("fma", AVX2), ("avx", AVX):
        if target_has_features(feature, Target(target)):
            return unit
    return SSE


def unit_of(target: Any) -> Unit:
    return _unit(str(target))


register_all("x86", unit_of, merged=True)
