"""The most that a device was measured to do."""

import functools
from collections.abc import Callable

import numpy as np

from xlabench.backends.gpu.device import Device, Gemm, Matrix, Span
from xlabench.backends.timing import Roofline
from xlabench.core import ElementType


def _least_seconds(device: Device, work: Callable[[], None]) -> float:
    times = []
    for _ in range(5):
        start = device.event(after_pause=True)
        work()
        times.append(device.seconds(start, device.event()))
    return min(times)


@functools.cache
def measure_roofline(device: Device, side: int = 4096) -> Roofline:
    """From a product of square f32 matrices, and a copy of four of them, which no card's cache holds."""
    size, matrix = 4 * side * side, Matrix(ElementType.F32, side, 0)
    with device.session():
        source, target = device.allocate(4 * size), device.allocate(4 * size)
        a, c = Span(source.address, size), Span(target.address, size)
        device.upload(a, np.ones(side * side, np.float32).view(np.uint8))
        copying = _least_seconds(device, lambda: device.copy(target.span, source.span))
        multiplying = _least_seconds(
            device, lambda: device.gemm(Gemm(side, side, side, 1, matrix, matrix, matrix), a, a, c)
        )
    return Roofline(2 * side**3 / multiplying, 8 * size / copying)
