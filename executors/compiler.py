"""Runs ``iree-compile`` under limits."""

import re
from collections.abc import Sequence
from pathlib import Path

from executors.interface import Build
from executors.parking import Data, contents_of
from executors.processes.host import Exit, Host
from executors.processes.supervisor import Allowance, describe_exit
from executors.toolchain import VMVX_BACKEND, compiler_path
from search_spaces.outcome import Failure, Status

_ERROR = re.compile(r"^(?:<stdin>:(?P<line>\d+):\d+: |.*?)error: (?P<message>.+)", re.I | re.M)
_NO_MEMORY = re.compile("out of memory|bad_alloc|Cannot allocate memory|failed to map segment")

ONE_THREAD = "--mlir-disable-threading"
"""Goes with every spec. IREE holds a lock while it verifies one, and a thread that picks up another
dispatch meanwhile waits for its own lock for ever."""


def compile_source(
    host: Host,
    allowance: Allowance,
    source: Data,
    flags: Sequence[str],
    spec: str | None,
    timeout: float,
) -> Build:
    """Compiles MLIR text or bytecode. Intermediate phases come out as bytecode."""
    with host.folder() as folder:
        output = folder / "output"
        command = [compiler_path(), "-", *flags, "-o", str(output)]
        if any(flag.lstrip("-").startswith("compile-to") for flag in flags):
            command.append("--emit-mlir-bytecode")
        if spec is not None:
            (folder / "spec.mlir").write_text(spec, encoding="utf-8")
            command += [ONE_THREAD, spec_flag(flags, folder / "spec.mlir")]
        ended = host.command(command, source, allowance, timeout)
        if ended.code == 0 and output.exists():
            return Build(Status.OK, "", contents_of(output), ended.stderr, ended.cpu_seconds)
    if ended.code is None:
        status, reason = Status.COMPILE_TIMEOUT, f"the compiler was stopped after {timeout:.3g} s"
    else:
        status, reason = Status.COMPILE_ERROR, _reason(ended, ended.code, allowance)
    return Build(status, reason, b"", ended.stderr, ended.cpu_seconds)


def spec_flag(flags: Sequence[str], spec: Path) -> str:
    """Gives the flag by which a backend reads a spec. VMVX ignores the usual one."""
    if VMVX_BACKEND in flags:
        return f"--iree-codegen-transform-dialect-library={spec}@apply_all"
    return f"--iree-codegen-tuning-spec-path={spec}"


def _reason(ended: Exit, code: int, allowance: Allowance) -> str:
    """Picks the line of the diagnostics that says most."""
    if _NO_MEMORY.search(ended.stderr):
        return f"{Failure.OUT_OF_MEMORY} (the limit is {allowance.memory >> 20} MiB)"
    if error := _ERROR.search(ended.stderr):
        place = f"line {error['line']}: " if error["line"] else ""
        return f"{place}{error['message']}"[:400]
    lines = ended.stderr.strip().splitlines()
    if code > 0 and lines:
        return lines[0].removeprefix(f"{compiler_path()}: ")[:400]
    assertions = [line[line.index("Assertion") :][:300] for line in lines if "Assertion" in line]
    return ": ".join([f"the compiler {describe_exit(code)}", *assertions[:1]])
