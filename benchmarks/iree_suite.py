"""Runs ``tuner export`` on each of IREE's own end-to-end tests that stock IREE runs on a CPU."""

import json
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from iree.compiler import ir
from iree.compiler.dialects import func

from benchmarks.journal import Journal
from benchmarks.stock import HOST_FLAGS
from benchmarks.suite import Suite, launch, parser_for
from dispatch_ir.mlir.use_def import nested_ops
from executors.base import Executor
from executors.local import LocalExecutor
from executors.outcome import Status
from tuner.errors import InputError, TunerError

_STOCK_TIMEOUT = 30.0


@dataclass(frozen=True)
class SuiteResult:
    """One file of tests.

    Attributes:
        tests: How many of its functions stock IREE runs, all of which the export serves.
        untuned: Why each dispatch that keeps IREE's lowering does.
        wrong: What the export warned of as a wrong result.
    """

    tests: int
    dispatches: int = 0
    untuned: tuple[str, ...] = ()
    wrong: tuple[str, ...] = ()


def _tests_in(module: ir.Module) -> dict[str, ir.OpView]:
    functions = (op for op in module.body if op.operation.name == "func.func")
    return {
        op.name.value: op
        for op in functions
        if len(op.body.blocks) == 1 and not op.type.inputs and not op.type.results
    }


def _as_program(text: str, names: Sequence[str]) -> bytes:
    """Gives a ``@main`` that calls some tests, and returns the tensors that they check."""
    with ir.Context(), ir.Location.unknown():
        module, kept = ir.Module.parse(text), []
        for name, test in _tests_in(module).items():
            if name in names:
                kept.append(_returning_checks(test))
            else:
                test.erase()
        for check in _checks_in(module.operation):
            check.erase()
        with ir.InsertionPoint(module.body):
            main = func.FuncOp("main", ([], [kind for test in kept for kind in test.type.results]))
        with ir.InsertionPoint(main.add_entry_block()):
            func.ReturnOp([result for test in kept for result in func.CallOp(test, []).results])
        return str(module).encode()


def _checks_in(parent: ir.Operation) -> list[ir.Operation]:
    return [op for op in nested_ops(parent) if op.name.startswith("check.")]


def _returning_checks(test: ir.OpView) -> ir.OpView:
    *_, end = test.entry_block
    values = [op.operands[0] for op in _checks_in(test.operation) if op.parent == test.operation]
    func.ReturnOp(values, ip=ir.InsertionPoint(end))
    end.erase()
    kind = ir.FunctionType.get([], [value.type for value in values])
    test.attributes["function_type"] = ir.TypeAttr.get(kind)
    test.attributes["sym_visibility"] = ir.StringAttr.get("private")
    test.attributes["sym_name"] = ir.StringAttr.get(f"test_{test.name.value}")
    return test


def _runs(executor: Executor, program: bytes) -> bool:
    build = executor.compile(program, HOST_FLAGS, None, _STOCK_TIMEOUT).result()
    is_built = build.status is Status.OK
    return is_built and not executor.run(build.data, "main", (), _STOCK_TIMEOUT).result().reason


def _measure(root: Path, suite: Suite, executor: Executor, name: str, folder: Path) -> SuiteResult:
    text = (root / name).read_text()
    try:
        names = list(_tests_in(ir.Module.parse(text, ir.Context())))
    except ir.MLIRError:  # It is of another IREE release.
        return SuiteResult(0)
    if not _runs(executor, _as_program(text, names)):
        names = [each for each in names if _runs(executor, _as_program(text, [each]))]
    if not names:
        return SuiteResult(0)
    (folder / "tests.mlir").write_bytes(_as_program(text, names))
    command = [sys.executable, "-m", "tuner", "export", "tests.mlir", "--threads=1", "--json"]
    run = subprocess.run(
        [*command, f"--budget={suite.budget}s"], cwd=folder, capture_output=True, text=True
    )
    (folder / "export.log").write_text(run.stderr)
    if run.returncode:
        raise TunerError(run.stderr.strip().rpartition("\n")[2])
    (result,) = json.loads(run.stdout)["targets"].values()
    notes = [dispatch["note"] for dispatch in result["dispatches"]]
    return SuiteResult(
        len(names),
        len(notes),
        tuple(note.partition(": ")[2] for note in notes if note.startswith("keeps")),
        tuple(
            warning for warning in result["warnings"] if "WRONG" in warning or "failed" in warning
        ),
    )


def _report(results: Mapping[str, SuiteResult]) -> str:
    ran = [each for each in results.values() if each.tests]
    reasons = Counter(reason for each in ran for reason in each.untuned)
    tests, dispatches = sum(each.tests for each in ran), sum(each.dispatches for each in ran)
    return "\n".join(
        [
            f"{tests} tests in {len(ran)} of {len(results)} files export.",
            f"Of {dispatches} dispatches, {reasons.total()} are not tuned:",
            *(f"- {count}: {reason}" for reason, count in reasons.most_common()),
            *(f"\n**{name}:** {line}" for name, each in results.items() for line in each.wrong),
        ]
    )


def main() -> int:
    """Runs the command."""
    parser = parser_for("iree_suite", __doc__, "3m")
    parser.add_argument("root", type=Path, metavar="DIR", help="tests/e2e of IREE's repository")
    parser.add_argument("names", nargs="*", metavar="FILE", help="under DIR (default: all)")
    options = parser.parse_args()
    root, suite = options.root.resolve(), Suite.of(options)
    names = options.names or sorted(str(path.relative_to(root)) for path in root.rglob("*.mlir"))
    if not names:
        raise InputError(f"{root} has no .mlir file: give tests/e2e of IREE's repository")
    with LocalExecutor() as executor:
        return suite.run(
            Journal[SuiteResult], names, partial(_measure, root, suite, executor), _report
        )


if __name__ == "__main__":
    launch(main)
