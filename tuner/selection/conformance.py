"""Compares an imported model with the runtime that defines it.

The reference starts from what IREE imported, so it cannot see an error of the importer.
"""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from dispatch_ir.reference.comparison import Envelope, tolerance_for
from dispatch_ir.sample import Array, Value
from executors.base import Executor
from executors.outcome import Status
from tuner.errors import InputError
from tuner.frontend.importers import Model, SingleOp, ask, format_of
from tuner.frontend.phases import TIMEOUT

_DISTURBED_RUNS = (1, 2, 3)
_APPROXIMATION = 5
"""Runtimes approximate functions such as ``erf`` in their own ways, beyond rounding."""


class RepairNeededError(Exception):
    """IREE imports an op wrongly, and the job has to start again without that op."""

    def __init__(self, op: str) -> None:
        self.op = op


class Conformance:
    """What a model's own runtime makes of the inputs of a job."""

    def __init__(self, model: Model, values: Sequence[Value], tolerance: float) -> None:
        kind = format_of(model.path)
        assert kind
        self._model, self._kind, self._values = model, kind, list(map(np.asarray, values))
        self._tolerance = tolerance

    @cached_property
    def _plain(self) -> list[list[Array]]:
        return self._runs((0,))

    @cached_property
    def envelope(self) -> Envelope:
        """Also allows for how far the model itself magnifies rounding, as quantization does."""
        runs = [*self._plain, *self._runs(_DISTURBED_RUNS)]
        return Envelope(runs, self._tolerance, self._kind.integer_slack)

    def prefetch(self) -> None:
        """Runs the model now, while the driver has nothing else to do."""
        assert self._plain

    def require(self, outputs: Sequence[Value], flags: Sequence[str], executor: Executor) -> None:
        """Accepts a build's outputs if they agree, or if each op of the model does alone.

        Raises:
            RepairNeededError: If the first op that differs has a definition to use in its place.
            InputError: If it has none.
        """
        if not Envelope(self._plain, self._tolerance, self._kind.integer_slack).difference(outputs):
            return
        if not (difference := self.envelope.difference(outputs)):
            return
        with tempfile.TemporaryDirectory() as folder:
            ops = ask(self._model, "single_ops", self._values, Path(folder), timeout=TIMEOUT)
            found = self._first_wrong(ops, flags, executor)
        if found is None and len(ops) > 1 and self._is_small_drift(outputs, ops):
            return
        op, difference = found or (None, difference)
        if op and op.is_repairable and op.name not in self._model.repairs:
            raise RepairNeededError(op.name)
        raise InputError(
            f"IREE computes {f'the op {op.name} of ' if op else ''}{self._model.path} differently "
            f"from {self._kind.runtime} ({difference}), so nothing was exported: "
            f"export the model again {'without that op' if op else 'with another opset'}"
        )

    def _runs(self, seeds: Sequence[int]) -> list[list[Array]]:
        return list(ask(self._model, "outputs", self._values, seeds, timeout=TIMEOUT))

    def _is_small_drift(self, outputs: Sequence[Value], ops: Sequence[SingleOp]) -> bool:
        """Errors that each op may make add up, but not without end."""
        tolerance = _APPROXIMATION**2 * self._tolerance
        if any(map(_quantizes, ops)):
            tolerance = max(tolerance, tolerance_for(8))
        slack = _APPROXIMATION * self._kind.integer_slack
        return not Envelope(self.envelope.runs, tolerance, slack).difference(outputs)

    def _first_wrong(
        self, ops: Sequence[SingleOp], flags: Sequence[str], executor: Executor
    ) -> tuple[SingleOp, str] | None:
        builds = {
            op: executor.compile(op.program.read_bytes(), flags, None, TIMEOUT)
            for op in ops
            if op.program
        }
        try:
            for op, building in builds.items():
                if (build := building.result()).status is Status.OK:
                    run = executor.run(build.data, "main", op.inputs, TIMEOUT).result()
                    if difference := run.reason or self._difference(op, run.outputs):
                        return op, difference
        finally:
            for building in builds.values():
                building.cancel()
        return None

    def _difference(self, op: SingleOp, outputs: Sequence[Value]) -> str | None:
        arrays = (*op.inputs, *op.results[0])
        widths = [8 * array.itemsize for array in arrays if array.dtype.kind not in "iubO"]
        tolerance = tolerance_for(min(widths, default=None))
        slack = max(self._kind.integer_slack, _quantizes(op))
        faults = [Envelope([each], tolerance, slack).difference(outputs) for each in op.results]
        return faults[0] if all(faults) else None


def _quantizes(op: SingleOp) -> bool:
    return "Quantize" in op.name or "QLinear" in op.name
