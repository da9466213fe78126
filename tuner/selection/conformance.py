"""Compares a build of an imported model with the runtime that defines the model.

The reference starts from what was imported, so it cannot see an error of the importer.
"""

import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from dispatch_ir.reference.comparison import Envelope, tolerance_for
from dispatch_ir.sample import Array, Value
from executors.base import Executor
from executors.outcome import Status
from importers.formats import Model, Runs, SingleOp, format_of
from importers.running import ask
from tuner.errors import InputError
from tuner.frontend.importing import from_importer
from tuner.frontend.phases import TIMEOUT

_DISTURBED_RUNS = (3, 12, 36)
"""A chaotic model's errors have a long tail, which a few runs do not show."""
_FAR_SPREADS = 8
"""An output that is so many times further out than is allowed gets no more runs."""
_TYPICAL_SPREADS, _LARGEST_SPREADS = 2, 4
_CHAOTIC_SHARE, _QUANTILES = 0.25, (0.5, 0.9)
"""Where last digits change so much of an output, a few bursts decide the norm of any error."""
_MANY, _FAINTER = 64, 2
"""An output of so many elements may not be so many times smaller than in every run."""
_LAST_DIGITS, _MASK = 4, 1e4


class Conformance:
    """What a model's own runtime makes of the inputs of one call.

    Args:
        first: That of another call of the model. Its ops need to be checked in only one.
    """

    def __init__(
        self, model: Model, values: Sequence[Value], tolerance: float, first: Self | None = None
    ) -> None:
        kind = format_of(model.path)
        assert kind
        self._model, self._kind, self._values = model, kind, list(map(np.asarray, values))
        self._tolerance, self._first, self._are_ops_right = tolerance, first or self, False
        self._disturbed: list[Sequence[Array]] = []

    @cached_property
    def _plain(self) -> Runs:
        return self._ask("outputs", [(self._values, 0)])  # type: ignore[return-value]

    def _runs(self, count: int) -> list[Sequence[Array]]:
        """These also show how far the model itself magnifies rounding, as quantization does."""
        if seeds := range(len(self._disturbed) + 1, count + 1):
            more = self._ask("outputs", [(self._values, seed) for seed in seeds])
            assert isinstance(more, Runs)
            self._disturbed += more.outputs
        return [*self._plain.outputs, *self._disturbed]

    @cached_property
    def is_defined(self) -> bool:
        """Whether the runtime takes these inputs at all."""
        try:
            self.prefetch()
        except InputError:
            return False
        return True

    @property
    def outputs(self) -> Sequence[Array]:
        return self._plain.outputs[0]

    def prefetch(self) -> None:
        """Runs the model now. Raises ``InputError`` if the runtime does not take the inputs."""
        assert self._plain

    def difference(
        self, outputs: Sequence[Value], flags: Sequence[str], executor: Executor
    ) -> str | None:
        """Says how a build's outputs are wrong, if they are.

        A flipped rounding may put any one element beyond all of the runtime's runs. That is
        accepted if each op is right on the runtime's own operands, and if the outputs as a whole
        are as near to the runtime as it is to itself.

        Raises:
            InputError: If an op is imported wrongly.
        """
        actual = list(map(np.asarray, outputs))
        if not self._outside(self._plain.outputs, actual):
            return None
        shapes = [each.shape for each in actual]  # Sizes that come from data may flip too.
        for count in _DISTURBED_RUNS:
            runs = [run for run in self._runs(count) if [each.shape for each in run] == shapes]
            if runs and (faint := self._faint(runs, actual)):
                self._require_right_ops(flags, executor)
                return f"{faint}, by {self._kind.runtime}"
            if not (difference := self._outside(runs or self._plain.outputs, actual)):
                return None
            self._require_right_ops(flags, executor)
            if runs and self._are_within_spread(actual, runs, 1):
                return None
            if not (runs and self._are_within_spread(actual, runs, _FAR_SPREADS)):
                break
        return f"{difference}, by {self._kind.runtime}"

    def _ask(self, function: str, *arguments: object) -> object:
        return from_importer(ask, self._model, function, *arguments, timeout=TIMEOUT)

    def _outside(self, runs: Sequence[Sequence[Array]], actual: Sequence[Array]) -> str | None:
        """An output that is a dequantized integer is compared as that."""
        levels = dict(enumerate(self._plain.levels))

        def in_levels(run: Sequence[Array]) -> list[Array]:
            return [
                np.rint(x / levels[n]).astype(int) if levels.get(n) else x
                for n, x in enumerate(run)
            ]

        envelope = Envelope(list(map(in_levels, runs)), self._tolerance, self._kind.integer_slack)
        return envelope.difference(in_levels(actual))

    def _faint(self, runs: Sequence[Sequence[Array]], actual: Sequence[Array]) -> str | None:
        """Where runs differ by as much as they weigh, zeros lie as near to one as another does."""
        for number, outputs in enumerate(zip(actual, *runs, strict=True)):
            if outputs[0].dtype.kind == "f" and outputs[0].size >= _MANY:
                own, *others = (np.abs(each).mean(dtype=np.float64) for each in outputs)
                if _FAINTER * own + self._tolerance < min(others):
                    return f"output {number} has a mean size of {own:.3g}, not {others[0]:.3g}"
        return None

    def _are_within_spread(
        self, actual: Sequence[Array], runs: Sequence[Sequence[Array]], times: int
    ) -> bool:
        return all(self._is_within_spread(times, *x) for x in zip(actual, *runs, strict=True))

    def _is_within_spread(self, times: int, actual: Array, plain: Array, *disturbed: Array) -> bool:
        if actual.dtype.kind in "iu":
            actual = actual.astype(plain.dtype)
        first, got, *others = (each.astype(np.float64) for each in (plain, actual, *disturbed))
        is_finite = np.isfinite(first)
        if not np.array_equal(first[~is_finite], got[~is_finite], equal_nan=True):
            return False
        if not (size := np.abs(first[is_finite])).size:
            return True
        rounding = self._tolerance * (plain.dtype.kind not in "iub") * size
        error, *spreads = (np.abs(each - first)[is_finite] for each in (got, *others))

        def passes(measure: Callable[[Array], np.floating], factor: int) -> bool:
            spread = max(map(measure, spreads), default=0)
            return bool(measure(error) <= times * factor * spread + measure(rounding))

        norm = np.linalg.norm
        if passes(norm, _TYPICAL_SPREADS) and passes(np.max, _LARGEST_SPREADS):
            return True
        is_chaotic = any(norm(each) > _CHAOTIC_SHARE * norm(size) for each in spreads)
        quantiles = (partial(np.quantile, q=share) for share in _QUANTILES)
        return is_chaotic and all(passes(each, _TYPICAL_SPREADS) for each in quantiles)

    def _require_right_ops(self, flags: Sequence[str], executor: Executor) -> None:
        if self._first._are_ops_right:
            return
        with tempfile.TemporaryDirectory() as folder:
            ops = self._ask("single_ops", self._values, Path(folder))
            assert isinstance(ops, list)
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
                        raise InputError(
                            f"the tuner computes the {op.name} of {self._model.path} "
                            f"differently from {self._kind.runtime} ({difference}), so nothing "
                            "was exported: save the model without that form of the op"
                        )
        finally:
            for building in builds.values():
                building.cancel()
        self._first._are_ops_right = True

    def _difference(self, op: SingleOp, outputs: Sequence[Value]) -> str | None:
        arrays = (*op.inputs, *op.results[0])
        widths = [8 * array.itemsize for array in arrays if array.dtype.kind not in "iubO"]
        tolerance = tolerance_for(min(widths, default=None))
        slack = max(self._kind.integer_slack, op.rounds)
        blurred = ([each, list(map(_blurred, each))] for each in op.results)
        faults = [Envelope(runs, tolerance, slack).difference(outputs) for runs in blurred]
        return faults[0] if all(faults) else None


def _blurred(array: Array) -> Array:
    """A sum that cancels, such as a spectrum's quiet bin, errs by the last digits of large ones."""
    if array.dtype not in (np.float32, np.float64):
        return array
    sizes = np.abs(array.astype(np.float64))
    noise = _LAST_DIGITS * np.finfo(array.dtype).eps * sizes.max(where=sizes < _MASK, initial=0)
    return np.asarray(array + noise, array.dtype)
