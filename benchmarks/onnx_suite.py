"""Imports each case of ONNX's operator suite, builds it with stock IREE, and checks its outputs.

A case is *right* if it gives the suite's outputs, and *as its runtime* if it gives those of
onnxruntime where the two differ. It is *refused* if a job would end with a message.
"""

import argparse
import contextlib
import fnmatch
import queue
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

from dispatch_ir.reference.comparison import Envelope, tolerance_for
from dispatch_ir.sample import Array
from executors.local import LocalExecutor
from executors.outcome import Status
from executors.processes.host import Host
from executors.processes.supervisor import ChildError, ResourceLimits
from importers.errors import ModelError
from importers.formats import Model
from importers.running import IS_CONFINED, perform
from tuner.errors import TunerError
from tuner.options.settings import ProgramOptions
from tuner.selection.conformance import Conformance
from tuner.targets import resolve_target, target_flags

_TIMEOUT = 60.0
_SUITE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Case:
    """One of ONNX's tests."""

    name: str
    model: bytes
    inputs: list[Array]
    outputs: list[Array]

    @property
    def tolerance(self) -> float:
        widths = (8 * x.itemsize for x in (*self.inputs, *self.outputs) if "float" in x.dtype.name)
        return max(_SUITE_TOLERANCE, tolerance_for(min(widths, default=None)))

    @property
    def is_numeric(self) -> bool:
        return all(each.dtype.kind not in "OSU" for each in (*self.inputs, *self.outputs))

    def passes_on_onnxruntime(self) -> bool:
        model, options = onnx.load_from_string(self.model), onnxruntime.SessionOptions()
        model.ir_version, options.log_severity_level = min(model.ir_version, 10), 4
        feed = {
            each.name: value for each, value in zip(model.graph.input, self.inputs, strict=False)
        }
        with contextlib.suppress(Exception):  # It has no class for its errors.
            found = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
            return not Envelope([self.outputs], self.tolerance).difference(found)
        return False


class Judge:
    """Lives in a child, which an importer may crash."""

    def __init__(self) -> None:
        IS_CONFINED.set(True)
        self._executor = LocalExecutor().__enter__()
        self._flags = target_flags(resolve_target("host", 1), ProgramOptions(Path("a.onnx")).flags)

    def verdict(self, case: Case) -> tuple[str, str]:
        """Gives the kind of outcome, and its reason."""
        if not case.is_numeric:
            return "not numeric", ""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.onnx")).write_bytes(case.model)
            try:
                return self._verdict(Model(path, lambda _: [[x.shape for x in case.inputs]]), case)
            except (ModelError, TunerError) as error:
                kind = "refused" if case.passes_on_onnxruntime() else "refused by both"
                return kind, " ".join(str(error).replace(folder, "").split())
            except Exception:
                return "traceback", traceback.format_exc()

    def _verdict(self, model: Model, case: Case) -> tuple[str, str]:
        executor = self._executor
        build = executor.compile(perform("convert", model), self._flags, None, _TIMEOUT).result()
        if build.status is not Status.OK:
            raise TunerError(build.reason)
        run = executor.run(build.data, "main", case.inputs, _TIMEOUT).result()
        if run.status is not Status.OK:
            raise TunerError(run.reason)
        if not (difference := Envelope([case.outputs], case.tolerance).difference(run.outputs)):
            return "right", ""
        if found := Conformance(model, case.inputs, case.tolerance).difference(
            run.outputs, self._flags, executor
        ):
            raise TunerError(found)
        return "wrong" if case.passes_on_onnxruntime() else "as its runtime", difference


def _array(value: object) -> Array:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value if isinstance(value, np.ndarray | np.generic) else None)


def _cases() -> list[Case]:
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    return [
        Case(test.name, test.model.SerializeToString(), *([*map(_array, side)] for side in data))
        for test in found
        if test.model and test.data_sets
        for data in test.data_sets[:1]
    ]


def _serve(host: Host, cases: queue.SimpleQueue[Case | None], counts: Counter[str]) -> None:
    def note(case: Case, kind: str, reason: str) -> None:
        counts[kind] += 1
        print(
            f"{kind:<16}{case.name}  {reason if kind == 'traceback' else reason[:200]}", flush=True
        )

    case = cases.get()
    while case:
        with host.worker(ResourceLimits.of_machine(0.4)) as worker:
            judge = worker.keep(Judge, timeout=_TIMEOUT)
            while case:
                current, case = case, cases.get()
                try:
                    note(current, *judge.call(Judge.verdict, current, timeout=2 * _TIMEOUT))
                except ChildError as error:
                    note(current, "refused", f"its importer failed: {error}")
                    break


def main() -> int:
    """Runs the command."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.onnx_suite", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    patterns, slots = parser.parse_args().patterns, LocalExecutor().slots
    cases: queue.SimpleQueue[Case | None] = queue.SimpleQueue()
    chosen = [c for c in _cases() if any(fnmatch.fnmatch(c.name, p) for p in patterns)]
    for case in (*chosen, *[None] * slots):
        cases.put(case)
    counts: Counter[str] = Counter()
    with (
        closing(Host(preload=["benchmarks.onnx_suite"])) as host,
        ThreadPoolExecutor(slots) as pool,
    ):
        list(pool.map(lambda _: _serve(host, cases, counts), range(slots)))
    print(
        f"ONNX {onnx.__version__}: {', '.join(f'{n} {kind}' for kind, n in counts.most_common())}"
    )
    return int(bool(counts["wrong"] or counts["traceback"]))


if __name__ == "__main__":
    from benchmarks import onnx_suite  # Workers know its classes by this name.

    sys.exit(onnx_suite.main())
