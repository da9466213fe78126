"""``RNN``, ``GRU`` and ``LSTM``.

The products with the inputs of all steps are one matmul. The loop over the steps is one routine.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from dispatch_ir.elements import round_up
from importers.errors import UnsupportedError
from importers.onnx.definitions import one_of, op
from importers.onnx.ops.activations import ACTIVATIONS
from importers.onnx.ops.recurrent_steps import COPIED, SUMS, Lanes, Phase, Steps, Update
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
)
from importers.tensors.nests import full
from importers.tensors.routines import State
from importers.tensors.scalars import Scalar, clamp, scalar
from importers.tensors.values import Tensor

_Activation = Callable[[Scalar], Scalar]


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


_Cell = Callable[[int, Tensor], tuple[Sequence[Phase], Tensor, Mapping[str, Tensor]]]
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
    def cell(direction: int, biases: Tensor) -> tuple[list[Phase], Tensor, dict[str, Tensor]]:
        [f] = recurrence.functions("Tanh")[direction]
        phase = Phase(
            "h",
            range(1),
            lambda own, given, _: {"next h": f(recurrence.clipped(own[0] + given[0]))},
        )
        return [phase], summed_biases(biases), {}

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
    def cell(direction: int, biases: Tensor) -> tuple[list[Phase], Tensor, dict[str, Tensor]]:
        f, g = recurrence.functions("Sigmoid", "Tanh")[direction]

        def gates(own: State, given: State) -> list[Scalar]:
            return [f(recurrence.clipped(a + b)) for a, b in zip(own[:2], given, strict=False)]

        def mixed(keep: Scalar, candidate: Scalar, state: Lanes) -> dict[str, Scalar]:
            return {"next h": (1 - keep) * g(recurrence.clipped(candidate)) + keep * state("h")}

        def at_once(own: State, given: State, state: Lanes) -> dict[str, Scalar]:
            keep, reset = gates(own, given)
            return mixed(keep, given[2] + reset * (own[2] + state("bias")), state)

        def first(own: State, given: State, state: Lanes) -> dict[str, Scalar]:
            keep, reset = gates(own, given)
            return {"keep": keep, "reset h": reset * state("h")}

        if not linear_before_reset:
            second = Phase(
                "reset h",
                range(2, 3),
                lambda own, given, state: mixed(state("keep"), own[0] + given[0], state),
            )
            return [Phase("h", range(2), first), second], summed_biases(biases), {}
        shift = concatenate(
            [narrow(summed_biases(biases), 0, 0, 2), narrow(pick(biases, 0, 0), 0, 2, 1)], 0
        )
        return [Phase("h", range(3), at_once)], shift, {"bias": pick(pick(biases, 0, 1), 0, 2)}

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
    def cell(direction: int, biases: Tensor) -> tuple[list[Phase], Tensor, dict[str, Tensor]]:
        rows = peepholes and reshape(pick(peepholes, 0, direction), (3, r.shape[2]))
        update = lstm_update(recurrence, direction, bool(input_forget), bool(rows))
        vectors = {f"peephole {n}": pick(rows, 0, n) for n in range(3)} if rows else {}
        return [Phase("h", range(4), update)], summed_biases(biases), vectors

    return _layer(x, w, r, b, lengths, {"h": h, "c": c}, recurrence, cell)


def lstm_update(recurrence: Recurrence, direction: int, is_coupled: bool, peeps: bool) -> Update:
    f, g, last = recurrence.functions("Sigmoid", "Tanh", "Tanh")[direction]

    def update(own: State, given: State, state: Lanes) -> dict[str, Scalar]:
        def gate(n: int, memory: Scalar) -> Scalar:
            total = own[n] + given[n]
            total = total + state(f"peephole {n}") * memory if peeps else total
            return f(recurrence.clipped(total))

        admit = gate(0, state("c"))
        keep = 1 - admit if is_coupled else gate(2, state("c"))
        memory = keep * state("c") + admit * g(recurrence.clipped(own[3] + given[3]))
        return {"next c": memory, "next h": gate(1, memory) * last(memory)}

    return update


def summed_biases(biases: Tensor) -> Tensor:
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
    width = round_up(units, SUMS if gates != 4 else COPIED)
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
        loop = Steps(phases, is_backward, units, width, _rows_of(batch))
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
