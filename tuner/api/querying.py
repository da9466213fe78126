"""``query``, which loads neither the compiler nor the search."""

import contextlib
from functools import partial
from typing import NoReturn

from dispatch_ir.target import Target
from results import query as lookup
from results.errors import ResultsError
from results.query import Answer
from results.query.custom import namesakes
from results.query.request import parse_types, read_sizes
from results.store import Store
from results.store.store import reopen
from tuner.errors import TunerError, translating_errors
from tuner.options.settings import DEFAULT_TARGET, Duration, PathLike, compile_limit
from tuner.targets import resolve_target

USAGE = (
    "give OP SHAPE TYPE, as in `tuner query matmul 384x128x512 i8`, "
    "a tuned pipeline's NAME SHAPE, or a program's file"
)


def query(
    op: str,
    shape: str,
    element: str | None = None,
    *,
    target: str = DEFAULT_TARGET,
    targets_file: PathLike | None = None,
    threads: int | None = None,
    compile_budget: Duration | None = None,
    strict_fp: bool = False,
    db: PathLike | None = None,
) -> Answer:
    """Finds the stored config for an op, or else adapts that of the nearest shape on its target.

    Args:
        op: An op family, or the name of a Halide pipeline or of a custom kernel.
        element: Only an op family needs one.
        compile_budget: Take the fastest config whose dispatch compiles within this time.

    Raises:
        InputError: If the question or the store cannot be read.
        TunerError: If nothing is found.

    Example:
        >>> tuner.query("matmul", "384x128x512", "i8", threads=1).config
    """
    limit = compile_limit(compile_budget)
    with translating_errors():
        wanted = resolve_target(target, threads, file=targets_file)
        by_name = partial(_by_name, db, op, shape, element, limit, strict_fp)
        try:
            request = lookup.parse_request(op, shape, element or _refuse_no_type())
        except ResultsError:
            if named := by_name(wanted):
                return named
            if by_name(None):
                with reopen(db) as store:
                    raise nothing_found(store, op, wanted, limit) from None
            raise
        with reopen(db) as store:
            answer = lookup.query(store, request, wanted, compile_budget=limit, strict_fp=strict_fp)
        if answer and answer.match == "exact":
            return answer
        if (named := by_name(wanted)) and (answer is None or named.match == "exact"):
            return named
        if answer is None:
            with reopen(db) as store:
                raise nothing_found(store, op, wanted, limit)
    from results.query.adapting import adapt_to_shape  # It loads the search spaces.

    return adapt_to_shape(answer, request, strict_fp)


def _refuse_no_type() -> NoReturn:
    raise ResultsError(USAGE)


def _by_name(
    db: PathLike | None,
    name: str,
    shape: str,
    element: str | None,
    limit: float | None,
    strict_fp: bool,
    target: Target | None,
) -> Answer | None:
    """Answers for a custom kernel, if the words can mean one. With no target, any result serves."""
    with contextlib.suppress(ResultsError), reopen(db) as store:
        _, sizes = read_sizes(shape, USAGE)
        find = partial(
            namesakes, store, name.strip(), sizes, elements=parse_types(element) if element else ()
        )
        if target:
            return next(iter(find(target, compile_budget=limit, strict_fp=strict_fp)), None)
        return next((answer for each in store.targets() for answer in find(each)), None)
    return None


def nothing_found(store: Store, what: str, target: Target, limit: float | None) -> TunerError:
    """Makes the refusal of a query, which names the targets that the store does have."""
    others = [_format(each) for each in store.targets() if each.identity != target.identity]
    hint = f"; it has results for {', '.join(others)}" if others else ""
    quick = "" if limit is None else f" that compiles within {limit:g} s"
    return TunerError(f"{store} has no {what}{quick} for {_format(target)}{hint}")


def _format(target: Target) -> str:
    return f"--target {target.name} --threads {target.threads} ({target.cpu})"
