"""``verify``."""

import re
from dataclasses import replace
from pathlib import Path

from executors.interface import Executor
from executors.local import LocalExecutor
from results.export import Export, read_exports
from results.records import installed_iree
from search_spaces.space import DEFAULT
from tuner.errors import InputError, TunerError
from tuner.finish.proof import check_reach
from tuner.options import PathLike
from tuner.programs import Listing, list_dispatches, load_program, reached
from tuner.programs.importers import format_of
from tuner.refusals import refusing, reporting_shortages
from tuner.reports import DispatchCheck, TargetCheck, Verification

_RUNS_CODE = re.compile(r"^@|^-+load\b|load-plugin|linker-path|preprocess-executables")
"""Flags by which the compiler would load a library, start a program, or read further flags."""


def verify(program: PathLike, folder: PathLike, *, function: str | None = None) -> Verification:
    """Tells for each dispatch whether an export still applies to a program and the installed IREE.

    It reads the export's own ``flags.txt`` and ``spec.mlir``, and runs nothing.

    Raises:
        InputError: If the program or the export cannot be read.
    """
    with refusing():
        exports = read_exports(Path(folder))
    with reporting_shortages(), refusing(), LocalExecutor() as executor:
        targets = {e.folder.name: _check(Path(program), function, e, executor) for e in exports}
    return Verification(all(each.ok for each in targets.values()), targets)


def _list(
    path: Path, function: str | None, export: Export, flags: list[str], executor: Executor
) -> Listing:
    sizes = [each.partition("=")[0] for each in export.workload.inputs] if format_of(path) else None
    try:
        program = load_program(
            path, function or export.workload.function, sizes, 0, flags, executor
        )
    except InputError:  # The function may have been renamed, or a model's inputs changed.
        program = load_program(path, function, None, 0, flags, executor)
    return list_dispatches(program, flags, executor)


def _check(path: Path, function: str | None, export: Export, executor: Executor) -> TargetCheck:
    flags = export.read_flags()
    left_out = [each for each in flags if _RUNS_CODE.search(each)]
    listing = _list(path, function, export, [e for e in flags if e not in left_out], executor)
    choices = {each.subject.signature: each for each in export.verdict.choices}
    tuned = {signature for signature, each in choices.items() if each.config != DEFAULT}
    warnings = [f"{each} was left out, since it may run a program" for each in left_out]
    usable = True
    if (version := export.workload.iree_version) != installed_iree():
        warnings.append(f"it was tuned with IREE {version}, and this is {installed_iree()}")
    try:
        found = reached(listing, export.spec, executor)
    except TunerError as error:
        found, usable = {}, False
        warnings.append(str(error))
    present = check_reach(listing, tuned, found)
    checks = [
        replace(each, status="new") if each.ok and signature not in choices else each
        for signature, each in present.items()
    ]
    checks += [
        DispatchCheck(choices[each].name, "missing") for each in choices if each not in present
    ]
    return TargetCheck(usable and all(each.ok for each in checks), tuple(checks), tuple(warnings))
