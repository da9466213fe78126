"""Tries out an IREE release that the tuner has not been tested with."""

import tempfile
from importlib.metadata import version
from pathlib import Path

from dispatch_ir.target import Target
from executors.base import Executor, Limits
from executors.outcome import Status
from results.query import parse_request
from search_spaces.registry import spaces_for
from tuner.errors import TunerError
from tuner.frontend.listing import list_source
from tuner.frontend.plain_ops import plain_program
from tuner.options.settings import ProgramOptions
from tuner.targets import target_flags
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import prepare_tasks

TESTED_RELEASES = ("3.13", "3.14")

_TIMEOUT = 60.0


def release_warning(target: Target, executor: Executor) -> str:
    """Gives nothing for a tested release, and for any other the result of a self-check."""
    found = dict.fromkeys(version(f"iree-base-{part}") for part in ("compiler", "runtime"))
    releases = {".".join(each.split(".")[:2]) for each in found}
    if len(releases) == 1 and releases <= {*TESTED_RELEASES}:
        return ""
    fault = _self_check(target, executor)
    verdict = f"failed: {fault}. Install a tested one" if fault else "passed"
    if len(releases) > 1:
        verdict += ". Install the same release of iree-base-compiler and iree-base-runtime"
    tested = " and ".join(TESTED_RELEASES)
    return f"IREE {' with '.join(found)} is untested, unlike {tested}. A self-check {verdict}"


def _self_check(target: Target, executor: Executor) -> str:
    """Reads a small matmul, and builds and checks its first guess. Says what went wrong."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "self_check.mlir")
        path.write_text(plain_program(parse_request("matmul", "13x35x24", "f32").op))
        try:
            listing = list_source(ProgramOptions(path), target_flags(target), executor, _TIMEOUT)
            first, *_ = prepare_tasks(listing, choose_arguments(listing), target, executor)
        except TunerError as error:
            return str(error)
    if first.task is None:
        return first.reason
    guess = spaces_for(first.task.problem)[0].seeds()[0]
    outcome = executor.try_config(first.task, guess, Limits(_TIMEOUT)).result()
    return "" if outcome.status is Status.OK else outcome.reason
