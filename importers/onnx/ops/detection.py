"""``NonMaxSuppression``, as one routine.

The boxes of a class that pass the threshold are packed into rows of coordinates. Then each pass
over them drops those that overlap the last one chosen, and finds the best of the rest.
"""

import math
from collections.abc import Sequence

import numpy as np

from importers.onnx.definitions import op
from importers.tensors.movement import narrow, reshape, resolved
from importers.tensors.nests import generate
from importers.tensors.routines import Routine, State, across, run_routine, vector
from importers.tensors.scalars import F32, I32, I64, Scalar, maximum, minimum, scalar, size, where
from importers.tensors.values import Tensor, constant

_LANES = 16
_GONE = -math.inf
_SCORE = 5
"""The rows before it are the low and the high corner, and the area."""
_NONE = 2**31 - 1


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    images, classes, count = scores.shape
    limit = size(minimum(maximum(size(most.item()) if most else 0, 0), count))
    settings = [overlap or constant(0.0, F32), threshold or constant(_GONE, F32)]
    room = (count // _LANES + 1) * _LANES

    def body(routine: Routine) -> None:
        every = _Suppression(routine, bool(center_point_box))
        [total] = routine.repeat(
            images * classes,
            lambda n, state: every.choose(n // classes, n % classes, *state),
            [scalar(0)],
        )
        routine.outputs[1].store((0,), total)

    inputs = [
        resolved(boxes, (images, count, 4)),
        scores,
        constant(np.arange(_LANES), I32),
        generate([1], lambda _: limit),
        *(reshape(each, [1]) for each in settings),
    ]
    outputs = [
        ((images * classes * limit + 1, 3), I64),
        ([1], I64),
        ((_SCORE + 1, room), F32),
        ([room], I32),
    ]
    chosen, total, *_ = run_routine("suppression", inputs, outputs, 1, body)
    return narrow(chosen, 0, 0, maximum(size(total.item()), 0))


class _Suppression:
    def __init__(self, routine: Routine, is_centred: bool) -> None:
        self._routine, self._is_centred = routine, is_centred
        self._boxes, self._scores, lanes, *settings = routine.inputs
        self._chosen, _, self._packed, self._origins = routine.outputs
        self._lanes = lanes.load((0,), _LANES)
        self._limit, self._overlap, self._threshold = (each.load((0,)) for each in settings)

    def choose(self, image: Scalar, kind: Scalar, total: Scalar) -> State:
        """Appends the boxes of one class, and gives the new number of all that are chosen."""
        routine = self._routine
        [count] = routine.repeat(
            self._scores.shape[2], lambda n, state: self._pack(image, kind, n, *state), [scalar(0)]
        )
        self._packed.store((_SCORE, count // _LANES * _LANES), self._without_tail(count), _LANES)
        vectors, end = count // _LANES + 1, total + self._limit

        def take(state: State) -> State:
            row, best = state
            for column, value in enumerate((image, kind, self._origins.load((best,)).to(I64))):
                self._chosen.store((row, column), value)
            self._packed.store((_SCORE, best), _GONE)
            return row + 1, self._best(
                vectors, [self._packed.load((n, best)) for n in range(_SCORE)]
            )

        first = total, self._best(vectors, ())
        return routine.repeat_while(lambda s: (s[0] < end) & s[1].differs(_NONE), take, first)[:1]

    def _pack(self, image: Scalar, kind: Scalar, box: Scalar, count: Scalar) -> State:
        """Writes a box after those that passed, and counts it if it passes too."""
        score = self._scores.load((image, kind, box))
        passes = (score > self._threshold).to(I64)

        def write(*_: object) -> None:
            a, b, c, d = (self._boxes.load((image, box, n)) for n in range(4))
            if self._is_centred:
                corners = [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
            else:
                corners = [_lower(a, c), _lower(b, d), _higher(a, c), _higher(b, d)]
            area = (corners[2] - corners[0]) * (corners[3] - corners[1])
            for row, value in enumerate((*corners, area, score)):
                self._packed.store((row, count), value)
            self._origins.store((count,), box.to(I32))

        self._routine.repeat(passes, write)
        return [count + passes]

    def _without_tail(self, count: Scalar) -> Scalar:
        scores = self._packed.load((_SCORE, count // _LANES * _LANES), _LANES)
        return where(self._lanes < (count % _LANES).to(I32), scores, _GONE)

    def _best(self, vectors: Scalar, last: Sequence[Scalar]) -> Scalar:
        """Drops what overlaps the last box, and finds the first with the best score."""

        def scan(number: Scalar, state: State) -> State:
            *box, scores = (
                self._packed.load((row, number * _LANES), _LANES) for row in range(_SCORE + 1)
            )
            if last:
                wide, high = (
                    _lower(box[n + 2], last[n + 2]) - _higher(box[n], last[n]) for n in range(2)
                )
                shared = _higher(wide, scalar(0.0)) * _higher(high, scalar(0.0))
                is_close = shared / (box[4] + last[4] - shared) > self._overlap
                scores = where(is_close, _GONE, scores)
                self._packed.store((_SCORE, number * _LANES), scores, _LANES)
            is_better, places = scores > state[0], self._lanes + (number * _LANES).to(I32).stored
            return where(is_better, scores, state[0]), where(is_better, places, state[1])

        start = vector(_GONE, _LANES), vector(scalar(_NONE, I32), _LANES)
        peaks, places = self._routine.repeat(vectors, scan, start)
        return across("minsi", where(peaks.equals(across("maxnumf", peaks)), places, _NONE)).to(I64)


def _lower(a: Scalar, b: Scalar) -> Scalar:
    return where(a < b, a, b)


def _higher(a: Scalar, b: Scalar) -> Scalar:
    return where(a > b, a, b)
