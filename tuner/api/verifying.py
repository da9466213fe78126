"""``verify``."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from executors.base import Executor
from executors.local import LocalExecutor
from importers.formats import format_of
from results.export import PROGRAM, Export, read_exports, stale_folders
from results.records import installed_iree
from rewrites.options import Options
from rewrites.recipes import version_in
from search_spaces.space import DEFAULT
from tuner.errors import InputError, TunerError, translating_errors, translating_resource_errors
from tuner.frontend.listing import Listing, applied_signatures, list_dispatches
from tuner.frontend.phases import TIMEOUT
from tuner.frontend.program import load_program
from tuner.frontend.rewriting import rewritten
from tuner.generators import read_generator
from tuner.options.calls import CallOptions, parse_call
from tuner.options.settings import PathLike, ProgramOptions, as_tuple, is_generator
from tuner.records import DispatchCheck, TargetCheck, Verification
from tuner.search.custom import subject_of
from tuner.selection.coverage import spec_coverage
from tuner.session import file_digest

_RUNS_CODE = re.compile(r"^@|^-+load\b|load-plugin|linker-path|preprocess-executables")
"""Flags by which the compiler would load a library, start a program, or read further flags."""


def verify(
    program: PathLike,
    folder: PathLike,
    *,
    function: str | None = None,
    compile_flags: Iterable[str] = (),
) -> Verification:
    """Tells for each dispatch whether an export still applies to a program and the installed IREE.

    It reads the export's own ``flags.txt`` and ``spec.mlir``, and runs nothing but a generator.

    Args:
        compile_flags: Those that the user's compile line adds to the export's own.

    Raises:
        InputError: If the program or the export cannot be read.
    """
    source = ProgramOptions(Path(program), function, flags=as_tuple(compile_flags))
    with translating_errors():
        exports = read_exports(Path(folder))
    with translating_resource_errors(), translating_errors(), LocalExecutor() as executor:
        targets = {export.folder.name: _check(source, export, executor) for export in exports}
    stale = TargetCheck(False, (), ("its export was for an earlier program, and is set aside",))
    targets |= {each.name: stale for each in stale_folders(Path(folder))}
    return Verification(all(each.ok for each in targets.values()), targets)


def _list(source: ProgramOptions, export: Export, flags: list[str], executor: Executor) -> Listing:
    workload, verdict = export.workload, export.verdict
    calls = [parse_call(text) for text in workload.calls]
    if not calls:
        sizes = workload.inputs if format_of(source.path) else None
        calls = [CallOptions(source.function or workload.function, sizes)]
    shipped, is_converted = (
        export.folder.parent / PROGRAM,
        format_of(source.path) or version_in(flags),
    )
    if is_converted and shipped.is_file() and file_digest(source.path) == workload.digest:
        # That is what gets compiled, whatever this release would make of the same file.
        calls = [replace(call, inputs=None) for call in calls]
        program = load_program(ProgramOptions(shipped), flags, executor, calls=calls)
        return list_dispatches(program, flags, executor)
    calls = [
        replace(call, inputs=call.inputs and tuple(each.partition("=")[0] for each in call.inputs))
        for call in calls
    ]
    source = replace(
        source,
        parameters=tuple(each for each in verdict.archives if "=" in each),
        fixed_cache=verdict.fixed_cache and bool(format_of(source.path)),
        external_weights=bool(verdict.archives),
    )
    try:
        program = load_program(source, flags, executor, calls=calls)
    except InputError:  # The function may have been renamed, or a model's inputs changed.
        program = load_program(source, flags, executor, calls=[CallOptions(source.function, None)])
    if version_in(flags):
        options = Options(workload.target, workload.strict_fp, export.verdict.picks)
        program = rewritten(program, flags, export.verdict.rewrites, options, executor, TIMEOUT)
    return list_dispatches(program, flags, executor)


def _check_generator(source: ProgramOptions, export: Export) -> TargetCheck:
    """The schedule applies if the algorithm is as it was."""
    source.refuse_those_of_iree()
    workload, choice = export.workload, export.verdict.choices[0]
    source = replace(source, function=source.function or workload.function, inputs=workload.inputs)
    source = replace(source, flags=source.flags or workload.flags)
    kernel = read_generator(source, workload.target)
    is_same = subject_of(kernel, workload.target, False).signature == choice.subject.signature
    kept = DispatchCheck(choice.name, "default" if choice.config == DEFAULT else "applies")
    return TargetCheck(is_same, (kept if is_same else replace(kept, status="missing"),), ())


def _check(source: ProgramOptions, export: Export, executor: Executor) -> TargetCheck:
    if export.workload.is_custom != is_generator(source.path):
        raise InputError(f"{export.folder} is not an export of {source.path}: give its own folder")
    if export.workload.is_custom:
        return _check_generator(source, export)
    flags = export.read_flags()
    left_out = [each for each in flags if _RUNS_CODE.search(each)]
    flags = [*(each for each in flags if each not in left_out), *source.flags]
    listing = _list(source, export, flags, executor)
    choices = {each.subject.signature: each for each in export.verdict.choices}
    tuned = {signature for signature, each in choices.items() if each.config != DEFAULT}
    warnings = [f"{each} was left out, since it may run a program" for each in left_out]
    usable = True
    if (version := export.workload.iree_version) != installed_iree():
        warnings.append(f"it was tuned with IREE {version}, and this is {installed_iree()}")
    try:
        found = applied_signatures(listing, export.spec, executor)
    except TunerError as error:
        found, usable = {}, False
        warnings.append(str(error))
    present = spec_coverage(listing, tuned, found)
    checks = [
        replace(each, status="new") if each.ok and signature not in choices else each
        for signature, each in present.items()
    ]
    missing = [choice.name for signature, choice in choices.items() if signature not in present]
    checks = [each for each in checks if each.status != "new" or each.name not in missing]
    checks += [DispatchCheck(name, "missing") for name in missing]
    return TargetCheck(usable and all(each.ok for each in checks), tuple(checks), tuple(warnings))
