"""``query_program`` and ``query_spec``, which need the compiler to form dispatches."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from executors.local import LocalExecutor
from results import query as lookup
from results.query import Answer
from results.query.fitting import fit_to_problem
from results.records import Subject
from results.store import Store
from search_spaces.space import RefusedError
from search_spaces.summary.unsized import describe_unsized
from search_spaces.target import Target
from strategies.site import Assignment
from strategies.spec import build_spec
from tuner.api.querying import nothing_found
from tuner.durations import Duration, compile_limit
from tuner.errors import TunerError
from tuner.options import DEFAULT_TARGET, PathLike, Source, as_tuple
from tuner.programs import (
    Isolated,
    choose_arguments,
    list_source,
    prepare_tasks,
)
from tuner.programs.plain_ops import plain_program
from tuner.refusals import refusing, reporting_shortages
from tuner.targets import resolve_target, target_flags
from tuner.variants import codegen_flags


@dataclass(frozen=True)
class DispatchAnswer:
    """What the store has for one distinct dispatch of a program.

    Attributes:
        note: Why there is no ``answer``.
    """

    name: str
    description: str
    calls: int
    answer: Answer | None = None
    note: str = ""
    assignment: Assignment | None = field(default=None, repr=False, compare=False)

    def as_json(self) -> dict[str, Any]:
        """Gives its entry in what ``tuner query --json`` prints."""
        found = self.answer.as_json() if self.answer else {"match": None, "config": None}
        own = {"name": self.name, "description": self.description, "calls": self.calls}
        return {**own, **found, "note": self.note}


@dataclass(frozen=True)
class ProgramAnswer:
    """An answer for each distinct dispatch, of which at least one has a config."""

    dispatches: tuple[DispatchAnswer, ...]

    @property
    def main(self) -> Answer:
        """The answer that accounts for most time, going by the stored costs."""
        found = ((each.calls, each.answer) for each in self.dispatches if each.answer)
        return max(found, key=lambda each: each[0] * (each[1].cost or 0.0))[1]

    def spec(self) -> str:
        """Gives a tuning spec of all configs. Unlike an export's, it is not compiled or checked."""
        try:
            return build_spec([each.assignment for each in self.dispatches if each.assignment])
        except RefusedError as error:
            raise TunerError(f"a stored config gives no spec: {error}") from None

    def as_json(self) -> dict[str, Any]:
        """Gives the object that ``tuner query --json`` prints."""
        return {**self.main.as_json(), "dispatches": [each.as_json() for each in self.dispatches]}


def query_program(
    program: PathLike,
    *,
    inputs: Iterable[str] = (),
    parameters: Iterable[str] = (),
    function: str | None = None,
    target: str = DEFAULT_TARGET,
    targets_file: PathLike | None = None,
    threads: int | None = None,
    compile_budget: Duration | None = None,
    compile_flags: Iterable[str] = (),
    strict_fp: bool = False,
    db: PathLike | None = None,
) -> ProgramAnswer:
    """Finds each dispatch's stored config, or else adapts that of the nearest on the same target.

    Args:
        compile_budget: Take the fastest configs whose dispatches each compile within this time.

    Raises:
        InputError: If the program or the store cannot be read.
        TunerError: If nothing is found for any dispatch.

    Example:
        >>> for each in tuner.query_program("model.mlir", threads=1).dispatches:
        ...     print(each.name, each.answer and each.answer.config)
    """
    limit, flags = compile_limit(compile_budget), as_tuple(compile_flags)
    source = Source(
        Path(program), function, as_tuple(inputs), flags, strict_fp, parameters=as_tuple(parameters)
    )
    machine = resolve_target(target, threads, flags, targets_file)
    isolated = _isolate(source, machine)
    with refusing(), Store(db) as store:
        found = tuple(_answer(store, each, codegen_flags(flags), limit) for each in isolated)
        if not any(each.answer for each in found):
            raise nothing_found(store, f"op like those of {source.path.name}", machine, limit)
    return ProgramAnswer(found)


def query_spec(op: str, shape: str, element: str, **options: Any) -> str:
    """Gives a tuning spec for a plain matmul or convolution. The options are those of ``query``.

    Raises:
        InputError: For any other op, since a spec matches all that a dispatch computes.
    """
    with refusing():
        request = lookup.parse_request(op, shape, element)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / f"{request.op.family}.mlir"
        program.write_text(plain_program(request.op))
        return query_program(program, **options).spec()


def _isolate(source: Source, target: Target) -> list[Isolated]:
    flags, strict_fp = target_flags(target, source.flags), source.strict_fp
    with reporting_shortages(), LocalExecutor() as executor:
        listing = list_source(source, flags, executor)
        arguments = choose_arguments(listing)
        return prepare_tasks(listing, arguments, target, executor, strict_fp=strict_fp)


def _answer(
    store: Store, isolated: Isolated, flags: tuple[str, ...], limit: float | None
) -> DispatchAnswer:
    entry, calls = isolated.entry, isolated.calls
    if isolated.task is None:
        return DispatchAnswer(
            entry.name, describe_unsized(entry.dispatch), calls, note=isolated.reason
        )
    subject = Subject.of(isolated.task.problem, flags)
    description = subject.summary.description
    found = lookup.best(store, subject, limit) or next(
        iter(lookup.neighbours(store, subject, 1, limit)), None
    )
    if found is None:
        return DispatchAnswer(entry.name, description, calls, note="nothing like it is stored")
    answer = fit_to_problem(found, isolated.task.problem)
    origin = "measured"
    if answer.match != "exact":
        origin = f"NOT MEASURED OR CHECKED, adapted from {answer.subject.summary.description}"
    problem = replace(isolated.task.problem, dispatch=entry.dispatch)
    assignment = Assignment(entry.site, problem, answer.config, f"{description}: {origin}")
    return DispatchAnswer(entry.name, description, calls, answer, assignment=assignment)
