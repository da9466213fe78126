"""Writes and reads ``DIR/<target>/``: all that a user needs to compile a tuned program."""

import filecmp
import os
import re
import shlex
import shutil
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dispatch_ir.elements import for_tools
from executors.processes.machine import FULL
from executors.toolchain import CACHING, CPU_CHECK, spec_flag
from results.atomic import Contents, replace_file, staged
from results.errors import FullDiskError, ResultsError
from results.export import manifest
from results.records import Choice, Verdict, Workload

SPEC = "spec.mlir"
FLAGS = "flags.txt"
CHECK = "cpu_check.mlir"
CONFIGS = "configs.json"
MODULE = "module.vmfb"
WEIGHTS = "weights.irpa"
PROGRAM = "program.mlirbc"
LOADER = "loader.py"
STALE = "stale-export"
"""Where in a target's folder its export is set aside, once the program has changed."""

_OWN_FILE = "=@@"
"""Comes before the name of an input's file if that is in the export's own folder."""
_INPUT = "run_input_%s.bin"
_MAX_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Export:
    """One target's folder, with what its ``configs.json`` says and the text of its spec.

    Attributes:
        spec: For a custom kernel, the texts of its files.
        stale: The folders of other targets whose exports were set aside when it was written.
    """

    folder: Path
    workload: Workload
    verdict: Verdict
    spec: str
    stale: tuple[Path, ...] = field(default=(), compare=False)

    @property
    def arguments(self) -> tuple[str, ...]:
        """What ``iree-compile`` takes beside the program and ``-o``."""
        check = [f"{CPU_CHECK}={self.folder / CHECK}"] * (self.folder / CHECK).is_file()
        return f"@{self.folder / FLAGS}", spec_flag(self.verdict.flags, self.folder / SPEC), *check

    def read_flags(self) -> list[str]:
        """Reads ``flags.txt`` as it is now, which its owner may have edited."""
        try:
            return shlex.split(_read(self.folder / FLAGS))
        except ValueError as error:
            raise manifest.damaged(self.folder / FLAGS, str(error).lower()) from None

    def command(self, program: Path, output: str = "out.vmfb") -> str:
        """Gives the line to paste into a shell."""
        source = f"./{program}" if str(program).startswith(("-", "@")) else str(program)
        return shlex.join(["iree-compile", source, *self.arguments, "-o", output])

    def run_command(self, inputs: Sequence[str] = (), flags: Sequence[str] = ()) -> str:
        """Gives the line that runs the exported module as it was timed.

        Args:
            inputs: The ``--input`` values. By default those of the job, or else zeros.
            flags: Further flags that the runtime needs.
        """
        threads = self.workload.target.threads
        pool = ["--device=local-task", f"--task_topology_group_count={threads}"]
        inputs = inputs or [
            each.replace(_OWN_FILE, f"=@{self.folder}/") for each in self.verdict.run_inputs
        ]
        inputs = inputs or list(map(zeros, () if self.workload.calls else self.workload.inputs))
        own = f"={self.folder / WEIGHTS}"
        archives = (each if "=" in each else each + own for each in self.verdict.archives)
        arguments = [
            f"--module={self.folder / MODULE}",
            *(pool if threads > 1 else ["--device=local-sync"]),
            CACHING,
            *flags,
            *(f"--parameters={each.removeprefix('=')}" for each in archives),
            f"--function={self.workload.function}",
            *(f"--input={for_tools(each)}" for each in inputs),
        ]
        return shlex.join(["iree-run-module", *arguments])

    def script_of(self, choice: Choice) -> str | None:
        """Cuts out the spec's sequence for a choice, if this export made the same one."""
        signature = choice.subject.signature
        if (signature, choice.config.key) not in self._made:
            return None
        if self.workload.is_custom:
            return self.spec or None
        return textwrap.dedent(self._quoting.get(f'"{signature}"', "")) or None

    @cached_property
    def _made(self) -> set[tuple[str, str]]:
        return {(each.subject.signature, each.config.key) for each in self.verdict.choices}

    @cached_property
    def _quoting(self) -> dict[str, str]:
        """Gives, for each string in the spec, the first symbol that has it."""
        from strategies.spec.indexing import scripts_of

        symbols = reversed(scripts_of(self.spec).split("\n\n"))
        return {text: each for each in symbols for text in re.findall(r'"[^"\n]*"', each)}


def zeros(stored: str) -> str:
    """Spells zeros like a workload's input. IREE's tools take no value for an empty tensor."""
    kind = stored.partition("=")[0]
    return kind if "0" in kind.split("x") else f"{kind}=0"


def copied_input(kind: str, number: int) -> str:
    """Spells an input whose data goes into the export, as IREE's tools cannot read the user's."""
    return kind + _OWN_FILE + _INPUT % number


def check_writable(out: Path, target_names: Iterable[str] = ()) -> None:
    """Refuses an ``--out`` that an export could not be written to. It leaves nothing behind."""
    try:
        for folder in (out, *(_folder(out, name) for name in target_names)):
            _probe(folder.absolute())
    except OSError as error:
        raise _unwritable(out, error) from None


def write_export(
    out: Path,
    workload: Workload,
    verdict: Verdict,
    spec: str,
    *,
    module: Path | None = None,
    weights: Path | None = None,
    program: Path | None = None,
    serves_others: bool = False,
    cpu_check: str | None = None,
    inputs: Sequence[bytes] = (),
) -> Export:
    """Replaces all of the export of the workload's target in one step, or none of it.

    The exports of other targets are set aside if they are for an earlier state of the program.

    Args:
        module: The binary that won the race, which is copied to the target's folder.
        weights: The archive that the tuner wrote for it, which is too.
        program: What the user's file was converted to, which is copied to ``out``.
        serves_others: Whether it has all that the other targets use of the one that it replaces.
        cpu_check: The script that makes a module check its CPU.
        inputs: The data that ``copied_input`` stands for, by its number.
    """
    folder = _folder(out, workload.target.name)
    files: dict[str, Contents] = {
        **dict.fromkeys(each.name for each in folder.glob(_INPUT % "*")),
        **{_INPUT % number: data for number, data in enumerate(inputs)},
        CHECK: cpu_check.encode() if cpu_check else None,
        SPEC: spec.encode(),
        FLAGS: os.fsencode("".join(f"{_quote(flag)}\n" for flag in verdict.flags)),
        CONFIGS: manifest.dump(workload, verdict).encode(),
        MODULE: module,
        WEIGHTS: weights,
        STALE: None,
    }
    try:
        with ExitStack() as undo:
            with staged(folder, files, out / PROGRAM, program):
                stale = tuple(_outdated(out, workload, None if serves_others else program))
                for each in stale:
                    _set_aside(each, out / PROGRAM, undo)
            undo.pop_all()
    except OSError as error:
        raise _unwritable(out, error) from None
    replace_file(out / LOADER, Path(__file__).with_name(LOADER).read_bytes())
    return Export(folder, workload, verdict, spec, stale)


def write_files(
    out: Path, workload: Workload, verdict: Verdict, texts: Mapping[str, str]
) -> Export:
    """Replaces the export of the workload's target by a custom kernel's, in one step."""
    folder = _folder(out, workload.target.name)
    files: dict[str, Contents] = {
        **dict.fromkeys((SPEC, FLAGS, CHECK, MODULE, WEIGHTS, STALE)),
        **{name: text.encode() for name, text in texts.items()},
        CONFIGS: manifest.dump(workload, verdict).encode(),
    }
    try:
        with staged(folder, files, out / PROGRAM, None):
            return Export(folder, workload, verdict, "\n".join(texts.values()))
    except OSError as error:
        raise _unwritable(out, error) from None


def read_export(folder: Path) -> Export:
    """Reads one target's folder, and refuses one that is incomplete, damaged or too new."""
    if is_stale(folder):
        raise ResultsError(
            f"{folder} is for an earlier program: write it again with `tuner export`"
        )
    workload, verdict = manifest.load(_read(folder / CONFIGS), folder / CONFIGS)
    if workload.is_custom:
        texts = (_read(folder / name) for name in verdict.files)
        return Export(folder, workload, verdict, "\n".join(texts))
    _read(folder / FLAGS)
    return Export(folder, workload, verdict, _read(folder / SPEC))


def read_exports(out: Path) -> list[Export]:
    """Reads every target under an ``--out`` folder. One target's own folder is accepted too."""
    if is_stale(out) or os.path.exists(out / CONFIGS):  # noqa: PTH110 (never raises)
        return [read_export(out)]
    found = {each.parent for name in (SPEC, CONFIGS) for each in out.glob(f"[!.]*/{name}")}
    found.difference_update(stale_folders(out))
    if not found:
        raise ResultsError(f"{out} holds no export: give the folder that was passed to --out")
    return [read_export(folder) for folder in sorted(found)]


def other_exports(out: Path, target_name: str) -> dict[Path, tuple[Workload, Verdict]]:
    """Reads what the other targets' folders say of themselves, if they are whole and IREE's."""
    found = {}
    for path in sorted(out.glob(f"[!.]*/{CONFIGS}")):
        with suppress(ResultsError):
            if path.parent.name != target_name:
                found[path.parent] = manifest.load(_read(path), path)
    return {folder: each for folder, each in found.items() if not each[0].is_custom}


def is_stale(folder: Path) -> bool:
    """Tells whether a target's export was set aside, since the program changed after it."""
    return os.path.isdir(folder / STALE) and not os.path.exists(folder / FLAGS)  # noqa: PTH110, PTH112 (never raise)


def stale_folders(out: Path) -> list[Path]:
    """Lists the targets under an ``--out`` folder that wait for a new export."""
    return sorted(each.parent for each in out.glob(f"[!.]*/{STALE}") if is_stale(each.parent))


def _outdated(out: Path, workload: Workload, program: Path | None) -> Iterator[Path]:
    """Finds the other targets that were exported for an earlier state of the program."""
    old = out / PROGRAM
    is_replaced = program and old.exists() and not filecmp.cmp(program, old, shallow=False)
    for folder, (theirs, _) in other_exports(out, workload.target.name).items():
        if is_replaced or (theirs.name == workload.name and theirs.digest != workload.digest):
            yield folder


def _set_aside(folder: Path, program: Path, undo: ExitStack) -> None:
    """Moves an export out of reach of its compile line, and keeps its program with it."""
    aside = folder / STALE
    aside.mkdir(exist_ok=True)
    undo.callback(aside.rmdir)
    if program.exists() and not (aside / PROGRAM).exists():
        undo.callback((aside / PROGRAM).unlink, missing_ok=True)
        try:
            (aside / PROGRAM).hardlink_to(program)
        except OSError:
            shutil.copyfile(program, aside / PROGRAM)
    for name in (FLAGS, SPEC, CHECK, MODULE, WEIGHTS, CONFIGS):
        if (folder / name).exists():
            undo.callback((folder / name).rename(aside / name).rename, folder / name)


def _folder(out: Path, target_name: str) -> Path:
    if not re.fullmatch(r"[^./\0][^/\0]*", target_name):
        raise ResultsError(f"a target called {target_name!r} cannot have a folder: rename it")
    return out / target_name


def _probe(folder: Path) -> None:
    """Writes a nameless file in the nearest place that exists."""
    nearest = next(each for each in (folder, *folder.parents) if each.exists() or each.is_symlink())
    with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
        file.write(b"probe")


def _unwritable(out: Path, error: OSError) -> ResultsError:
    cause = error.strerror or error
    if error.errno in FULL:
        return FullDiskError(f"cannot write an export to {out}: {cause}; free some space")
    return ResultsError(f"cannot write an export to {out}: {cause}; choose another --out")


def _quote(flag: str) -> str:
    """Quotes for LLVM's response files, where a backslash escapes inside any quotes."""
    if re.fullmatch(r"""[^\s'"\\]+""", flag):
        return flag
    return '"' + re.sub(r'(["\\])', r"\\\1", flag) + '"'


def _read(path: Path) -> str:
    try:
        if not path.is_file():
            raise manifest.damaged(path.parent, f"it has no {path.name}")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise manifest.damaged(path, f"it is larger than {_MAX_FILE_BYTES // 2**20} MiB")
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise ResultsError(f"cannot read {path}: {error.strerror}") from None
