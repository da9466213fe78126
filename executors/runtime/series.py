"""Calls a program on many samples, and looks at the inputs of its layers as it runs."""

import ctypes
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from dispatch_ir.reference.comparison import relative_error
from dispatch_ir.sample import Array, ChannelRanges, Value
from dispatch_ir.storage import storage_bytes
from dispatch_ir.target import Target
from executors.base import Observed, Series, Tap
from executors.bundle import Module, bundled
from executors.emulation.library import DispatchState
from executors.runtime.device import Device, values_of
from executors.runtime.harness import keep_freed_pages

_NOISE = 0.02
"""Of a channel's typical deviation: small enough that the model answers in proportion."""


def run_series(
    module: Module, name: str, series: Series, threads: int, target: Target | None
) -> Observed:
    """A module that keeps state is loaded anew for each call."""
    keep_freed_pages()
    tapper = _Tapper() if series.taps else None
    device = Device(None, target) if tapper else Device.for_threads(threads, target)
    function = device.load(module, name, tapper)

    def call(number: int) -> Sequence[Value]:
        own = device.load(module, name, tapper) if bundled(module).keeps_state else function
        if tapper:
            tapper.start(series.taps[number])
        return values_of(own.call(own.arguments(series.inputs[number])))

    outputs = list(map(call, range(len(series.inputs))))
    if not tapper:
        return Observed(outputs)
    ranges, sensitivities = tapper.ranges(), {}
    for site, seen in ranges.items() if series.disturbed else ():
        tapper.noise = site, _NOISE * seen.typical_deviation
        errors = [relative_error(call(n), outputs[n]) for n in range(series.disturbed)]
        sensitivities[site] = float(np.square(errors).mean()) / _NOISE**2
    return Observed((), ranges, sensitivities)


class _Tapper:
    """See ``Watch``. It gathers ranges, until it has a site with the ``noise`` to add there."""

    def __init__(self) -> None:
        self.noise: tuple[str, float] | None = None
        self._random = np.random.default_rng(0)
        self._taps: dict[object, list[Tap]] = {}
        self._repeats = Counter[object]()
        self._seen: dict[str, list[tuple[int, Array]]] = defaultdict(list)

    def start(self, taps: Sequence[Tap]) -> None:
        self._taps, self._repeats = defaultdict(list), Counter()
        for tap in taps:
            if not self.noise or tap.site == self.noise[0]:
                self._taps[tap.launch.function, tap.launch.constants, tap.repeat].append(tap)

    def __call__(self, name: str, state: DispatchState, run: Callable[[], float]) -> None:
        key = name, tuple((ctypes.c_uint32 * state.constant_count).from_address(state.constants))
        taps, kept = self._taps.get((*key, self._repeats[key]), ()), []
        self._repeats[key] += 1
        for tap in taps:
            if (data := _channels_last(tap, state)) is None:
                continue
            if self.noise:
                kept.append((data, data.copy()))
                data += self._random.standard_normal(data.shape, np.float32) * self.noise[1]
            else:
                self._note(tap, data)
        run()
        for data, original in reversed(kept):  # Other layers may read it too.
            data[...] = original

    def _note(self, tap: Tap, data: Array) -> None:
        rows = data.reshape(-1, *data.shape[data.ndim - len(tap.axes) :]).astype(np.float64)
        figures = np.stack([rows.min(0), rows.max(0), rows.sum(0), np.square(rows).sum(0)])
        earlier = self._seen[tap.site]
        if not earlier or earlier[0][1].shape == figures.shape:
            earlier.append((len(rows), figures))

    def ranges(self) -> dict[str, ChannelRanges]:
        found = {}
        for site, seen in self._seen.items():
            rows = sum(count for count, _ in seen)
            low, high, sums, squares = np.stack([figures for _, figures in seen], 1)
            mean = sums.sum(0) / rows
            variance = np.maximum(squares.sum(0) / rows - mean**2, 0)
            low, high, second = np.sort(low, 0), np.sort(high, 0)[::-1], min(1, len(seen) - 1)
            extremes = low[0], high[0], low[second], high[second]
            found[site] = ChannelRanges(*extremes, mean, variance, rows)
        return found


def _channels_last(tap: Tap, state: DispatchState) -> Array | None:
    """Views an input where it lies, unless it is empty or not where it was foreseen."""
    shape, (at, start) = tap.launch.shapes[tap.binding], tap.launch.places[tap.binding]
    buffers, size = list(state.buffers()), storage_bytes(shape, "f32")
    if not size or at >= len(buffers) or start + size > buffers[at][1]:
        return None
    data = np.asarray((ctypes.c_float * (size // 4)).from_address(buffers[at][0] + start))
    return np.moveaxis(data.reshape(shape), tap.axes, range(-len(tap.axes), 0))
