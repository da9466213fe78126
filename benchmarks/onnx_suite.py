"""Takes ONNX's operator suite through import, build and the checks that guard an export.

A case is *right* or *repaired* if what would be exported gives the suite's own outputs, *refused*
if the tuner ends with a message, and otherwise *wrong*, or a *traceback*.
"""

import argparse
import fnmatch
import queue
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from tuner.frontend.importers.running import IS_CONFINED

from dispatch_ir.reference.comparison import Envelope, tolerance_for
from dispatch_ir.sample import Array
from executors.local import LocalExecutor
from executors.outcome import Status
from executors.processes.host import Host
from executors.processes.supervisor import ChildError, ResourceLimits
from tuner.errors import TunerError
from tuner.frontend.listing import list_source
from tuner.options.settings import ProgramOptions
from tuner.selection.conformance import RepairNeededError
from tuner.selection.outputs import OutputCheck, narrowest_float
from tuner.targets import resolve_target, target_flags
from tuner.tracing.arguments import choose_arguments

_TIMEOUT = 60.0
_SUITE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Case:
    """One of ONNX's tests."""

    name: str
    model: bytes
    inputs: list[Array]
    outputs: list[Array]


class Judge:
    """Lives in a child, which an importer may crash."""

    def __init__(self) -> None:
        IS_CONFINED.set(True)
        self._executor = LocalExecutor().__enter__()
        self._flags = target_flags(resolve_target("host", 1))

    def verdict(self, case: Case) -> tuple[str, str]:
        """Gives the kind of outcome, and its reason."""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.onnx")).write_bytes(case.model)
            inputs = [_spelled(value, Path(folder, str(n))) for n, value in enumerate(case.inputs)]
            try:
                return self._verdict(ProgramOptions(path, inputs=tuple(inputs)), case)
            except TunerError as error:
                return "refused", str(error).replace(folder, "")
            except Exception:
                return "traceback", traceback.format_exc()

    def _verdict(self, source: ProgramOptions, case: Case) -> tuple[str, str]:
        executor = self._executor
        listing = list_source(source, self._flags, executor, _TIMEOUT)
        arguments = choose_arguments(listing, _TIMEOUT)[0]
        flags = [*self._flags, "--compile-from=executable-sources"]
        build = executor.compile(listing.sources, flags, None, _TIMEOUT / 2).result()
        if build.status is not Status.OK:
            return "refused", build.reason
        run = executor.run(build.data, "main", arguments.values, _TIMEOUT).result()
        if run.status is not Status.OK:
            return "refused", run.reason
        try:
            OutputCheck(listing, arguments, executor).difference(run.outputs, is_stock=True)
        except RepairNeededError as need:
            return self._verdict(replace(source, repairs=(*source.repairs, need.op)), case)
        tolerance = max(_SUITE_TOLERANCE, tolerance_for(narrowest_float(listing)))
        if difference := Envelope([case.outputs], tolerance).difference(run.outputs):
            return "wrong", difference
        return (
            "repaired" if listing.program.model and listing.program.model.repairs else "right",
            "",
        )


def _spelled(value: Array, stem: Path) -> str:
    """NumPy's files have no type for narrow floats, so those are given raw."""
    if value.dtype.kind == "V" and value.dtype.name == "bfloat16":
        value.tofile(stem)
        return "x".join([*map(str, value.shape), f"bf16=@{stem}"])
    np.save(stem, value)
    return f"@{stem}.npy"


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
            f"{kind:<10}{case.name}  {reason if kind == 'traceback' else reason[:200]}", flush=True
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
