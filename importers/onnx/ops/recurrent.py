"""``RNN``, ``GRU`` and ``LSTM``.

The products with the inputs of all steps are one matmul. The loop over the steps is one routine,
which keeps the sums of a few units for all gates in registers, and reads packed weights.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from dispatch_ir.elements import round_up
from importers.errors import UnsupportedError
from importers.onnx.definitions import one_of, op
from importers.onnx.ops.activations import ACTIVATIONS
from importers.tensors.arithmetic import elementwise, matmul
from importers.tensors.movement import (
    concatenate,
    move_axis,
    narrow,
    pad_axis,
    pick,
    reshape,
    resolved,
    stack,
    transpose,
)
from importers.tensors.nests import full
from importers.tensors.routines import Memory, Routine, State, run_routine, vector
from importers.tensors.scalars import I64, Scalar, clamp, scalar, where
from importers.tensors.values import Tensor

_Activation = Callable[[Scalar], Scalar]
_Lanes = Callable[[str], Scalar]
_SUMS = 64
"""So many sums of one row fill half of AVX2's registers."""
_COPIED = 16


@dataclass(frozen=True)
class Recurrence:
    """The attributes that the three ops share."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int = 0
    layout: int = 0

    @property
    def directions(self) -> list[bool]:
        """Whether each runs backward."""
        one_of("the direction", self.direction, "forward", "reverse", "bidirectional")
        return [False, True] if self.direction == "bidirectional" else [self.direction == "reverse"]

    def functions(self, *usual: str) -> list[list[_Activation]]:
        """Gives those of each direction. Each takes the next alpha and beta, if it has such."""
        known = {name.lower(): function for name, function in ACTIVATIONS.items()}
        numbers, found = (
            {"alpha": iter(self.activation_alpha), "beta": iter(self.activation_beta)},
            [],
        )
        for name in self.activations or usual * len(self.directions):
            one_of("the activation", name.lower(), *known)
            keys = [
                key for key in inspect.signature(known[name.lower()]).parameters if key in numbers
            ]
            given = {
                key: number for key in keys if (number := next(numbers[key], None)) is not None
            }
            found.append(partial(known[name.lower()], **given))
        return [list(found[n * len(usual) :][: len(usual)]) for n in range(len(self.directions))]

    def clipped(self, x: Scalar) -> Scalar:
        return x if self.clip is None else clamp(x, -self.clip, self.clip)


@dataclass(frozen=True)
class _Phase:
    """One product of a step.

    Attributes:
        source: The state that is multiplied by the weights of ``gates``.
        update: From those sums, the input's, and a way to read states and vectors by name, gives
            new states. ``next h`` and ``next c`` take the place of ``h`` and ``c`` after the step.
    """

    source: str
    gates: range
    update: Callable[[State, State, _Lanes], Mapping[str, Scalar]]


_Cell = Callable[[int, Tensor], tuple[Sequence[_Phase], Tensor, Mapping[str, Tensor]]]
"""From a direction and its biases: the phases, the bias of the input's sums, and named vectors."""


@op("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    recurrence: Recurrence,
) -> tuple[Tensor, ...]:
    def cell(direction: int, biases: Tensor) -> tuple[list[_Phase], Tensor, dict[str, Tensor]]:
        [f] = recurrence.functions("Tanh")[direction]
        phase = _Phase(
            "h",
            range(1),
            lambda own, given, _: {"next h": f(recurrence.clipped(own[0] + given[0]))},
        )
        return [phase], _both(biases), {}

    return _layer(x, w, r, b, lengths, {"h": h}, recurrence, cell)


@op("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    recurrence: Recurrence,
) -> tuple[Tensor, ...]:
    def cell(direction: int, biases: Tensor) -> tuple[list[_Phase], Tensor, dict[str, Tensor]]:
        f, g = recurrence.functions("Sigmoid", "Tanh")[direction]

        def gates(own: State, given: State) -> list[Scalar]:
            return [f(recurrence.clipped(a + b)) for a, b in zip(own[:2], given, strict=False)]

        def mixed(keep: Scalar, candidate: Scalar, state: _Lanes) -> dict[str, Scalar]:
            return {"next h": (1 - keep) * g(recurrence.clipped(candidate)) + keep * state("h")}

        def at_once(own: State, given: State, state: _Lanes) -> dict[str, Scalar]:
            keep, reset = gates(own, given)
            return mixed(keep, given[2] + reset * (own[2] + state("bias")), state)

        def first(own: State, given: State, state: _Lanes) -> dict[str, Scalar]:
            keep, reset = gates(own, given)
            return {"keep": keep, "reset h": reset * state("h")}

        if not linear_before_reset:
            second = _Phase(
                "reset h",
                range(2, 3),
                lambda own, given, state: mixed(state("keep"), own[0] + given[0], state),
            )
            return [_Phase("h", range(2), first), second], _both(biases), {}
        shift = concatenate(
            [narrow(_both(biases), 0, 0, 2), narrow(pick(biases, 0, 0), 0, 2, 1)], 0
        )
        return [_Phase("h", range(3), at_once)], shift, {"bias": pick(pick(biases, 0, 1), 0, 2)}

    return _layer(x, w, r, b, lengths, {"h": h}, recurrence, cell)


@op("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    recurrence: Recurrence,
) -> tuple[Tensor, ...]:
    def cell(direction: int, biases: Tensor) -> tuple[list[_Phase], Tensor, dict[str, Tensor]]:
        f, g, last = recurrence.functions("Sigmoid", "Tanh", "Tanh")[direction]
        rows = peepholes and reshape(pick(peepholes, 0, direction), (3, r.shape[2]))

        def update(own: State, given: State, state: _Lanes) -> dict[str, Scalar]:
            def gate(n: int, memory: Scalar) -> Scalar:
                total = own[n] + given[n]
                return f(
                    recurrence.clipped(total + state(f"peephole {n}") * memory if rows else total)
                )

            admit = gate(0, state("c"))
            keep = 1 - admit if input_forget else gate(2, state("c"))
            memory = keep * state("c") + admit * g(recurrence.clipped(own[3] + given[3]))
            return {"next c": memory, "next h": gate(1, memory) * last(memory)}

        vectors = {f"peephole {n}": pick(rows, 0, n) for n in range(3)} if rows else {}
        return [_Phase("h", range(4), update)], _both(biases), vectors

    return _layer(x, w, r, b, lengths, {"h": h, "c": c}, recurrence, cell)


def _both(biases: Tensor) -> Tensor:
    return elementwise(Scalar.__add__, pick(biases, 0, 0), pick(biases, 0, 1))


def _layer(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    initial: Mapping[str, Tensor | None],
    recurrence: Recurrence,
    cell: _Cell,
) -> tuple[Tensor, ...]:
    """Gives the outputs of all steps, and each state after the last."""
    count, rows, units = r.shape
    if not isinstance(units, int) or not isinstance(rows, int):
        raise UnsupportedError("with weights whose size is dynamic")
    x = move_axis(x, 0, 1) if recurrence.layout else x
    (steps, batch, depth), gates, zero = x.shape, rows // units, scalar(0, x.dtype)
    width = round_up(units, _SUMS if gates != 4 else _COPIED)
    biases = reshape(b or full((count, 2 * rows), zero), (count, 2, gates, units))

    def wide(t: Tensor, axis: int = -1) -> Tensor:
        return pad_axis(t, axis % t.rank, 0, width - units)

    sides = []
    for direction, is_backward in enumerate(recurrence.directions):
        phases, shift, vectors = cell(direction, pick(biases, 0, direction))
        weights = reshape(
            wide(reshape(pick(w, 0, direction), (gates, units, depth)), 1), (gates * width, depth)
        )
        sums = elementwise(
            Scalar.__add__,
            matmul(x, move_axis(weights, 0, 1)),
            reshape(wide(shift), [gates * width]),
        )
        states = {
            name: wide(
                resolved(pick(t, recurrence.layout, direction), (batch, units))
                if t
                else full((batch, units), zero)
            )
            for name, t in initial.items()
        }
        loop = _Loop(phases, is_backward, units, width, _rows_of(batch))
        own = wide(reshape(pick(r, 0, direction), (gates, units, units)), 1)
        ends = resolved(lengths, [batch]) if lengths else full([batch], scalar(steps))
        results = loop.run(sums, own, ends, states, {name: wide(t) for name, t in vectors.items()})
        sides.append([narrow(t, t.rank - 1, 0, units) for t in results])
    outputs, *lasts = zip(*sides, strict=True)
    every = stack(outputs, 1)
    return move_axis(every, 2, 0) if recurrence.layout else every, *(
        stack(each, recurrence.layout) for each in lasts
    )


def _rows_of(batch: Scalar | int) -> int:
    """Gives how many sequences share each read of the weights."""
    return next((rows for rows in (3, 2) if isinstance(batch, int) and batch % rows == 0), 1)


@dataclass(frozen=True)
class _Loop:
    """The steps of one direction. A workgroup has ``rows`` sequences, padded to ``width``."""

    phases: Sequence[_Phase]
    is_backward: bool
    units: int
    width: int
    rows: int

    def _lanes(self, phase: _Phase) -> int:
        return _SUMS // (1 << (len(phase.gates) - 1).bit_length()) // min(self.rows, 2)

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
                    first = named[f"first {name}"].load((row, chunk * _COPIED), _COPIED)
                    named[name].store((row, chunk * _COPIED), where(end > 0, first, 0), _COPIED)

        def step(number: Scalar, _: State) -> None:
            times = [
                where(end > number, end - 1 - number, number) if self.is_backward else number
                for end in ends
            ]

            def commit(chunk: Scalar, _: State) -> None:
                for row, end, time in zip(rows, ends, times, strict=True):
                    at = row, chunk * _COPIED
                    new = {name: named[f"next {name}"].load(at, _COPIED) for name in states}
                    named["outputs"].store((time, *at), where(end > number, new["h"], 0), _COPIED)
                    for name in states:
                        named[name].store(
                            at,
                            where(end > number, new[name], named[name].load(at, _COPIED)),
                            _COPIED,
                        )

            for phase, weights in zip(self.phases, panels, strict=True):
                places = list(zip(rows, times, strict=True))
                routine.repeat(
                    weights.shape[0],
                    partial(self._panel, routine, phase, weights, sums, named, places),
                )
            routine.repeat(self.width // _COPIED, commit)

        routine.repeat(self.width // _COPIED, start)
        routine.repeat(count, step)

    def _panel(
        self,
        routine: Routine,
        phase: _Phase,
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
