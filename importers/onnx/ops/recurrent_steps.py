"""The routine that loops over the steps of a recurrent layer.

It keeps the sums of a few units for all gates in registers, and reads packed weights.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from importers.tensors.movement import (
    narrow,
    reshape,
    transpose,
)
from importers.tensors.routines import Memory, Routine, State, run_routine, vector
from importers.tensors.scalars import I64, Scalar, clamp, scalar, where
from importers.tensors.values import Tensor

Lanes = Callable[[str], Scalar]
Update = Callable[[State, State, Lanes], Mapping[str, Scalar]]
SUMS = 64
"""So many sums of one row fill half of AVX2's registers."""
COPIED = 16


def time_of(step: Scalar, end: Scalar, is_backward: bool) -> Scalar:
    """Gives the place that a step takes in a sequence. Steps past its end keep their own."""
    return where(end > step, end - 1 - step, step) if is_backward else step


@dataclass(frozen=True)
class Phase:
    """One product of a step.

    Attributes:
        source: The state that is multiplied by the weights of ``gates``.
        update: From those sums, the input's, and a way to read states and vectors by name, gives
            new states. ``next h`` and ``next c`` take the place of ``h`` and ``c`` after the step.
    """

    source: str
    gates: range
    update: Update


@dataclass(frozen=True)
class Steps:
    """The steps of one direction. A workgroup has ``rows`` sequences, padded to ``width``."""

    phases: Sequence[Phase]
    is_backward: bool
    units: int
    width: int
    rows: int

    def _lanes(self, phase: Phase) -> int:
        return SUMS // (1 << (len(phase.gates) - 1).bit_length()) // min(self.rows, 2)

    def run(
        self,
        sums: Tensor,
        weights: Tensor,
        lengths: Tensor,
        states: Mapping[str, Tensor],
        vectors: Mapping[str, Tensor],
    ) -> list[Tensor]:
        steps, batch, _ = sums.shape
        panels = []
        for phase in self.phases:
            own, lanes = narrow(weights, 0, phase.gates.start, len(phase.gates)), self._lanes(phase)
            panels.append(
                transpose(
                    reshape(own, (len(phase.gates), self.width // lanes, lanes, self.units)),
                    (1, 3, 0, 2),
                )
            )
        names = [
            *states,
            *(f"next {name}" for name in states),
            *("keep", "reset h") * (len(panels) - 1),
        ]

        def body(routine: Routine) -> None:
            given, ends, *others = routine.inputs
            named = dict(
                zip([*(f"first {n}" for n in states), *vectors], others[len(panels) :], strict=True)
            )
            named |= dict(zip(["outputs", *names], routine.outputs, strict=True))
            self._steps(routine, given, ends, others[: len(panels)], named, list(states))

        inputs = [sums, lengths, *panels, *states.values(), *vectors.values()]
        shapes = [(steps, batch, self.width), *[(batch, self.width)] * len(names)]
        results = run_routine(
            "recurrence",
            inputs,
            [(shape, sums.dtype) for shape in shapes],
            batch // self.rows,
            body,
        )
        return results[: 1 + len(states)]

    def _steps(
        self,
        routine: Routine,
        sums: Memory,
        lengths: Memory,
        panels: Sequence[Memory],
        named: Mapping[str, Memory],
        states: Sequence[str],
    ) -> None:
        rows, count = [routine.group * self.rows + n for n in range(self.rows)], sums.shape[0]
        ends = [clamp(lengths.load((row,)).to(I64), 0, count) for row in rows]

        def start(chunk: Scalar, _: State) -> None:
            for row, end in zip(rows, ends, strict=True):
                for name in states:
                    first = named[f"first {name}"].load((row, chunk * COPIED), COPIED)
                    named[name].store((row, chunk * COPIED), where(end > 0, first, 0), COPIED)

        def step(number: Scalar, _: State) -> None:
            times = [time_of(number, end, self.is_backward) for end in ends]

            def commit(chunk: Scalar, _: State) -> None:
                for row, end, time in zip(rows, ends, times, strict=True):
                    at = row, chunk * COPIED
                    new = {name: named[f"next {name}"].load(at, COPIED) for name in states}
                    named["outputs"].store((time, *at), where(end > number, new["h"], 0), COPIED)
                    for name in states:
                        named[name].store(
                            at,
                            where(end > number, new[name], named[name].load(at, COPIED)),
                            COPIED,
                        )

            for phase, weights in zip(self.phases, panels, strict=True):
                places = list(zip(rows, times, strict=True))
                routine.repeat(
                    weights.shape[0],
                    partial(self._panel, routine, phase, weights, sums, named, places),
                )
            routine.repeat(self.width // COPIED, commit)

        routine.repeat(self.width // COPIED, start)
        routine.repeat(count, step)

    def _panel(
        self,
        routine: Routine,
        phase: Phase,
        weights: Memory,
        sums: Memory,
        named: Mapping[str, Memory],
        places: Sequence[tuple[Scalar, Scalar]],
        panel: Scalar,
        _: State,
    ) -> None:
        """Updates the units of one panel, at each row and time of ``places``."""
        lanes, gates = self._lanes(phase), len(phase.gates)
        unit = panel * lanes

        def add(k: Scalar, so_far: State) -> State:
            columns = [weights.load((panel, k, gate, 0), lanes) for gate in range(gates)]
            factors = [named[phase.source].load((row, k)) for row, _ in places]
            products = (factor * column for factor in factors for column in columns)
            return [total + product for total, product in zip(so_far, products, strict=True)]

        own = routine.repeat(
            self.units, add, [vector(scalar(0, sums.dtype), lanes)] * (gates * len(places))
        )
        for n, (row, time) in enumerate(places):

            def state(name: str, row: Scalar = row) -> Scalar:
                return named[name].load((row, unit)[-len(named[name].shape) :], lanes)

            given = [
                sums.load((time, row, unit + gate * self.width), lanes) for gate in phase.gates
            ]
            for name, value in phase.update(own[n * gates :][:gates], given, state).items():
                named[name].store((row, unit), value, lanes)
