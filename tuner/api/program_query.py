"""``query_program`` and ``query_spec``, which need the compiler to form dispatches."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dispatch_ir.families.classify import describe_unsized
from dispatch_ir.problem import RefusedError
from dispatch_ir.target import Target
from executors.local import LocalExecutor
from results import query as lookup
from results.errors import ResultsError
from results.query import Answer
from results.query.adapting import adapt_to_problem
from results.records import Subject
from results.store import Store
from search_spaces.transfer import adapt
from strategies.spec.linking import Assignment
from strategies.spec.writer import build_spec
from tuner.api.querying import nothing_found, query
from tuner.errors import InputError, TunerError, translating_errors, translating_resource_errors
from tuner.frontend.listing import list_source
from tuner.frontend.plain_ops import plain_program
from tuner.generators import read_generator
from tuner.options.settings import (
    DEFAULT_TARGET,
    Duration,
    PathLike,
    ProgramOptions,
    as_tuple,
    compile_limit,
    is_generator,
)
from tuner.search.custom import neighbours_of, subject_of
from tuner.search.variants import codegen_flags
from tuner.targets import resolve_target, target_flags
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import ExtractedTask, prepare_tasks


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
    script: str | None = field(default=None, repr=False)
    """For a Halide generator, the schedule that stands in the place of a spec."""

    @property
    def main(self) -> Answer:
        """The answer that accounts for most time, going by the stored costs."""
        found = ((each.calls, each.answer) for each in self.dispatches if each.answer)
        return max(found, key=lambda each: each[0] * (each[1].cost or 0.0))[1]

    def spec(self) -> str:
        """Gives a tuning spec of all configs. Unlike an export's, it is not compiled or checked."""
        if self.script is not None:
            return self.script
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
    source = ProgramOptions(
        Path(program), function, as_tuple(inputs), flags, strict_fp, parameters=as_tuple(parameters)
    )
    machine = resolve_target(target, threads, flags, targets_file)
    if is_generator(source.path):
        return _query_generator(source, machine, limit, db)
    isolated = _isolate(source, machine)
    with translating_errors(), Store(db) as store:
        found = tuple(_answer(store, each, codegen_flags(flags), limit) for each in isolated)
        if not any(each.answer for each in found):
            raise nothing_found(store, f"op like those of {source.path.name}", machine, limit)
    return ProgramAnswer(found)


def query_spec(op: str, shape: str, element: str, **options: Any) -> str:
    """Gives a tuning spec for a plain matmul or convolution. The options are those of ``query``.

    Raises:
        InputError: For any other op, since a spec matches all that a dispatch computes.
    """
    with translating_errors():
        try:
            request = lookup.parse_request(op, shape, element)
        except ResultsError:
            query(op, shape, element, **options)  # It refuses all but a custom kernel.
            raise InputError(f"the schedule of {op} needs its generator: query that file") from None
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / f"{request.op.family}.mlir"
        program.write_text(plain_program(request.op))
        return query_program(program, **options).spec()


def _query_generator(
    source: ProgramOptions, target: Target, limit: float | None, db: PathLike | None
) -> ProgramAnswer:
    """An answer for other sizes, or for an earlier state of the algorithm, is made to fit."""
    source.refuse_those_of_iree()
    kernel = read_generator(source, target)
    subject = subject_of(kernel, target, source.strict_fp)
    with translating_errors(), Store(db) as store:
        answer = lookup.best(store, subject, limit)
        for near in [] if answer else neighbours_of(kernel, store, target, limit)[:1]:
            adapted = adapt(near.config, [kernel.space])
            answer = replace(near, match="nearest", adapted=adapted, others=())
        if answer is None:
            raise nothing_found(store, kernel.name, target, limit)
    found = DispatchAnswer(kernel.name, subject.summary.description, 1, answer)
    return ProgramAnswer((found,), "\n".join(kernel.files_of(answer.config).values()))


def _isolate(source: ProgramOptions, target: Target) -> list[ExtractedTask]:
    flags, strict_fp = target_flags(target, source.flags), source.strict_fp
    with translating_resource_errors(), LocalExecutor() as executor:
        listing = list_source(source, flags, executor)
        arguments = choose_arguments(listing)
        return prepare_tasks(listing, arguments, target, executor, strict_fp=strict_fp)


def _answer(
    store: Store, isolated: ExtractedTask, flags: tuple[str, ...], limit: float | None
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
    answer = adapt_to_problem(found, isolated.task.problem)
    origin = "measured"
    if answer.match != "exact":
        origin = f"NOT MEASURED OR CHECKED, adapted from {answer.subject.summary.description}"
    problem = replace(isolated.task.problem, dispatch=entry.dispatch)
    assignment = Assignment(entry.site, problem, answer.config, f"{description}: {origin}")
    return DispatchAnswer(entry.name, description, calls, answer, assignment=assignment)
