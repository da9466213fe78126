"""Writes and reads ``DIR/<target>/``: all that a user needs to compile a tuned program."""

import os
import re
import shlex
import tempfile
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from executors.compiler import spec_flag
from results.atomic import replace_files
from results.errors import ResultsError
from results.export import manifest
from results.records import Choice, Verdict, Workload

SPEC = "spec.mlir"
FLAGS = "flags.txt"
CONFIGS = "configs.json"

_MAX_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Export:
    """One target's folder, with what its ``configs.json`` says and the text of its spec."""

    folder: Path
    workload: Workload
    verdict: Verdict
    spec: str

    @property
    def arguments(self) -> tuple[str, str]:
        """What ``iree-compile`` takes beside the program and ``-o``."""
        return f"@{self.folder / FLAGS}", spec_flag(self.verdict.flags, self.folder / SPEC)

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

    def script_of(self, choice: Choice) -> str | None:
        """Cuts out the spec's sequence for a choice, if this export made the same one."""
        signature = choice.subject.signature
        if (signature, choice.config.key) not in self._made:
            return None
        return textwrap.dedent(self._quoting.get(f'"{signature}"', "")) or None

    @cached_property
    def _made(self) -> set[tuple[str, str]]:
        return {(each.subject.signature, each.config.key) for each in self.verdict.choices}

    @cached_property
    def _quoting(self) -> dict[str, str]:
        """Gives, for each string in the spec, the first symbol that has it."""
        from strategies.sealing import unsealed

        symbols = reversed(unsealed(self.spec).split("\n\n"))
        return {text: each for each in symbols for text in re.findall(r'"[^"\n]*"', each)}


def check_writable(out: Path, target_names: Iterable[str] = ()) -> None:
    """Refuses an ``--out`` that an export could not be written to. It leaves nothing behind."""
    try:
        for folder in (out, *(_folder(out, name) for name in target_names)):
            _probe(folder.absolute())
    except OSError as error:
        raise _unwritable(out, error) from None


def write_export(out: Path, workload: Workload, verdict: Verdict, spec: str) -> Export:
    """Writes the folder of the workload's target, replacing an earlier export in one step."""
    folder = _folder(out, workload.target.name)
    files = {
        SPEC: spec.encode(),
        FLAGS: os.fsencode("".join(f"{_quote(flag)}\n" for flag in verdict.flags)),
        CONFIGS: manifest.dump(workload, verdict).encode(),
    }
    try:
        replace_files(folder, files)
    except OSError as error:
        raise _unwritable(out, error) from None
    return Export(folder, workload, verdict, spec)


def read_export(folder: Path) -> Export:
    """Reads one target's folder, and refuses one that is incomplete, damaged or too new."""
    workload, verdict = manifest.load(_read(folder / CONFIGS), folder / CONFIGS)
    _read(folder / FLAGS)
    return Export(folder, workload, verdict, _read(folder / SPEC))


def read_exports(out: Path) -> list[Export]:
    """Reads every target under an ``--out`` folder. One target's own folder is accepted too."""
    if os.path.exists(out / CONFIGS):  # noqa: PTH110 (never raises)
        return [read_export(out)]
    found = {each.parent for name in (SPEC, CONFIGS) for each in out.glob(f"[!.]*/{name}")}
    if not found:
        raise ResultsError(f"{out} holds no export: give the folder that was passed to --out")
    return [read_export(folder) for folder in sorted(found)]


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
