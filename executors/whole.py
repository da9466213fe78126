"""Compiles and calls a whole program."""

from collections.abc import Sequence
from functools import partial

from executors.board.work import run_on_board
from executors.compiler import compile_source
from executors.interface import Build, Run
from executors.parking import Data
from executors.processes.supervisor import ChildError, ChildTimeoutError
from executors.race import Call
from executors.runtime.program import run_program
from executors.slot import Slot
from search_spaces.outcome import Failure, Status
from search_spaces.target import Target


def build_whole(
    slot: Slot, source: Data, flags: Sequence[str], spec: str | None, timeout: float
) -> Build:
    """Tries again after a kill, which says nothing of the program and could cost its export."""
    attempt = partial(compile_source, slot.host, slot.allowance, source, flags, spec, timeout)
    build = attempt()
    return attempt() if build.failure is Failure.KILLED else build


def run_whole(slot: Slot, module: Data, call: Call, timeout: float, target: Target | None) -> Run:
    """Calls a function once, here or on the target's board."""
    name, inputs = call.function, call.inputs
    try:
        if target and target.is_board:
            return run_on_board(slot, target, module, name, inputs, timeout)
        with slot.runner() as worker:
            return worker.call(
                run_program, module, name, inputs, slot.threads, target, timeout=timeout
            )
    except ChildTimeoutError as error:
        return Run(Status.RUN_TIMEOUT, f"the run was {error}")
    except ChildError as error:
        return Run(Status.RUN_ERROR, str(error))
