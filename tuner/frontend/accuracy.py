"""Measures how far a build is from the model's own runtime, on the user's samples."""

import hashlib
import math
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from dispatch_ir.reference.comparison import relative_error
from dispatch_ir.sample import Array
from executors.base import Executor, Series
from executors.bundle import Bundle
from executors.spill import spilled
from importers.running import ask
from tuner.errors import InputError
from tuner.frontend.binding import bind_inputs, read_npz
from tuner.frontend.importing import from_importer
from tuner.frontend.phases import TIMEOUT
from tuner.frontend.program import Program
from tuner.options.accuracy import AccuracyOptions

_CALIBRATING_SHARE, _STEERING_SHARE = 0.5, 0.75
_DEVIATIONS = 3
"""So far above their mean, the error of a sample that the job never had is to stay in bounds."""
_SECONDS_FOR_A_SAMPLE = 20.0


@dataclass(frozen=True)
class Errors:
    """Of one build: on the samples that steer a search, with a margin, and on all."""

    steering: float
    overall: float


def calls_for(files: Sequence[Path]) -> tuple[str, ...]:
    """Takes the first sample, and each further one in which another size varies."""
    first, calls, varying = _sizes(files[0]), [files[0]], set[object]()
    for file in files[1:]:
        if differing := {axis for axis, _ in _sizes(file).items() ^ first.items()} - varying:
            calls, varying = [*calls, file], varying | differing
    return tuple(shlex.quote(f"@{file}") for file in calls)


def _sizes(file: Path) -> dict[object, int]:
    arrays = read_npz(str(file)).items()
    return {(name, axis): size for name, x in arrays for axis, size in enumerate(x.shape)}


class Accuracy:
    """The samples in a fixed, shuffled order. The first calibrate, and more of them steer.

    Raises:
        InputError: If a sample does not fit the model, or its outputs need a metric.
    """

    def __init__(self, options: AccuracyOptions, program: Program, executor: Executor) -> None:
        self.bound, self._metric, self._executor = options.bound, options.metric, executor
        self._function, files = program.calls[0].function, list(options.files)
        Random(0).shuffle(files)
        self.samples = [_read(file, program) for file in files]
        self.calibrating = int(_CALIBRATING_SHARE * len(files))
        self.steering = int(_STEERING_SHARE * len(files))
        digest = hashlib.sha256(getattr(self._metric, "__qualname__", "").encode())
        for array in (each for sample in self.samples for each in sample):
            digest.update(f"{array.shape}".encode() + array.tobytes())
        self.digest, self._known = digest.hexdigest()[:32], dict[str, Errors]()
        self.timeout = TIMEOUT + _SECONDS_FOR_A_SAMPLE * len(files)
        assert program.model
        calls = [(sample, 0) for sample in self.samples]
        runs = from_importer(ask, program.model, "outputs", calls, timeout=self.timeout)
        self._expected: Sequence[Sequence[Array]] = runs.outputs
        if not self._metric and any(x.dtype.kind in "biuO" for x in self._expected[0]):
            raise InputError(
                f"{program.path} has an output that is no float, so its error has no norm: "
                "call tuner.tune in Python with metric="
            )

    def errors(self, build: Bundle) -> Errors:
        """Those of a build that does not run are infinite."""
        if (key := spilled(build.module).digest) not in self._known:
            series = Series(self.samples)
            run = self._executor.run(build, self._function, (), self.timeout, series).result()
            failed = Errors(math.inf, math.inf)
            self._known[key] = failed if run.reason else self._judged(run.observed.outputs)
        return self._known[key]

    def _judged(self, outputs: Sequence[Sequence[object]]) -> Errors:
        pairs = list(zip(outputs, self._expected, strict=True))
        actual = [[np.asarray(x, y.dtype) for x, y in zip(*pair, strict=True)] for pair in pairs]
        if metric := self._metric:
            ends = self.steering, len(actual)
            figures = (float(metric(actual[:end], self._expected[:end])) for end in ends)
            return Errors(*(math.inf if math.isnan(each) else each for each in figures))
        errors = list(map(relative_error, actual, self._expected))
        if math.isinf(worst := max(own := errors[: self.steering])):
            return Errors(worst, worst)
        likely = statistics.mean(own) + _DEVIATIONS * statistics.stdev(own)
        return Errors(max(worst, likely), max(errors))


def _read(file: Path, program: Program) -> list[Array]:
    call = program.calls[0]
    try:
        inputs = bind_inputs([each.parameter for each in call.inputs], [f"@{file}"], call.function)
    except InputError as error:
        raise InputError(f"{file.name} of --data does not fit: {error}") from None
    if missing := [each.parameter.name for each in inputs if each.data is None]:
        raise InputError(f"{file.name} of --data has no array named '{missing[0]}': add it")
    return [each.data for each in inputs if each.data is not None]
