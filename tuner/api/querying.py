"""``query``, which loads neither the compiler nor the search."""

from dispatch_ir.target import Target
from results import query as lookup
from results.query import Answer
from results.store import Store
from results.store.store import reopen
from tuner.errors import TunerError, translating_errors
from tuner.options.settings import DEFAULT_TARGET, Duration, PathLike, compile_limit
from tuner.targets import resolve_target


def query(
    op: str,
    shape: str,
    element: str,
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
        compile_budget: Take the fastest config whose dispatch compiles within this time.

    Raises:
        InputError: If the question or the store cannot be read.
        TunerError: If nothing is found.

    Example:
        >>> tuner.query("matmul", "384x128x512", "i8", threads=1).config
    """
    limit = compile_limit(compile_budget)
    with translating_errors():
        request = lookup.parse_request(op, shape, element)
        wanted = resolve_target(target, threads, file=targets_file)
        with reopen(db) as store:
            answer = lookup.query(store, request, wanted, compile_budget=limit, strict_fp=strict_fp)
            if answer is None:
                raise nothing_found(store, op, wanted, limit)
    if answer.match == "exact":
        return answer
    from results.query.adapting import adapt_to_shape  # It loads the search spaces.

    return adapt_to_shape(answer, request, strict_fp)


def nothing_found(store: Store, what: str, target: Target, limit: float | None) -> TunerError:
    """Makes the refusal of a query, which names the targets that the store does have."""
    others = [_format(each) for each in store.targets() if each.identity != target.identity]
    hint = f"; it has results for {', '.join(others)}" if others else ""
    quick = "" if limit is None else f" that compiles within {limit:g} s"
    return TunerError(f"{store} has no {what}{quick} for {_format(target)}{hint}")


def _format(target: Target) -> str:
    return f"--target {target.name} --threads {target.threads} ({target.cpu})"
