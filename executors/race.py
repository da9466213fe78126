"""Times several modules in turns."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from executors.board.work import race_on_board
from executors.comparison import LEAST_ROUNDS, summarize
from executors.interface import Timing, Value
from executors.parking import Data
from executors.processes.supervisor import ChildError
from executors.runtime.program import count_program
from executors.runtime.track import Track
from executors.sample import NO_WEIGHTS, Weights
from executors.slot import Slot
from search_spaces.target import Target

_ROUNDS = 30
_ROUNDS_IN_PLACE = 4
_FAR_BEHIND = 3.5
_OVERRUN_SECONDS = 0.3
"""A race may take this much longer to reach the least number of rounds."""

_LONGEST_TURN = 0.03
"""Short turns see the same load as their neighbours, which is what lets it cancel out."""


@dataclass(frozen=True)
class Call:
    """What every entrant is asked to do."""

    function: str
    inputs: Sequence[Value]
    weights: Weights = NO_WEIGHTS


@dataclass
class _EntrantError(Exception):
    entrant: int
    reason: str


def run_race(
    slot: Slot, modules: Sequence[Data], call: Call, seconds: float, target: Target | None
) -> list[Timing]:
    """Races modules. One that fails is dropped, and the others start over in a fresh worker."""
    if target and target.is_board:
        return race_on_board(slot, target, modules, call.function, call.inputs, seconds)
    if target and target.is_counted:
        return [_count(slot, module, call, target) for module in modules]
    entrants = list(range(len(modules)))
    timings: dict[int, Timing] = {}
    while entrants:
        try:
            timings |= _heat(slot, modules, entrants, call, seconds, target)
            break
        except _EntrantError as failure:
            timings[failure.entrant] = Timing(None, reason=failure.reason)
            entrants.remove(failure.entrant)
            seconds /= 2
    return [timings[entrant] for entrant in range(len(modules))]


def _count(slot: Slot, module: Data, call: Call, target: Target) -> Timing:
    try:
        with slot.runner() as worker:
            return worker.call(
                count_program, module, call.function, call.inputs, target, timeout=slot.run_timeout
            )
    except ChildError as error:
        return Timing(None, reason=str(error))


def _heat(
    slot: Slot,
    modules: Sequence[Data],
    order: list[int],
    call: Call,
    seconds: float,
    target: Target | None,
) -> dict[int, Timing]:
    entrant, timeout = order[0], slot.run_timeout
    cold: dict[int, float] = {}
    samples: dict[int, list[float]] = {each: [] for each in order}
    try:
        with slot.runner() as worker, slot.host.supervisor.quiet(worker.child, slot.all_cores):
            track = worker.keep(
                Track,
                call.function,
                call.inputs,
                call.weights,
                slot.threads,
                target,
                timeout=timeout,
            )
            for entrant in order:
                cold[entrant] = track.call(Track.enter, entrant, modules[entrant], timeout=timeout)
            end = time.monotonic() + seconds - sum(cold.values())  # Loading does not count.
            turn = min(_LONGEST_TURN, (end - time.monotonic()) / (_ROUNDS * len(order)))
            round_seconds = sum(cold.values())
            number = 0
            while _has_time(number, round_seconds, end):
                start = time.monotonic()
                if number % _ROUNDS_IN_PLACE == _ROUNDS_IN_PLACE - 1:
                    track.call(Track.move_inputs, timeout=timeout)
                for entrant in _rotated(order, number):
                    samples[entrant].append(track.call(Track.turn, entrant, turn, timeout=timeout))
                number, round_seconds = number + 1, time.monotonic() - start
                if number == 1:
                    lowest = {each: min(cold[each], *samples[each]) for each in order}
                    order = _contenders(lowest, end - time.monotonic())
                    round_seconds *= sum(lowest[each] for each in order) / sum(lowest.values())
    except ChildError as error:
        raise _EntrantError(entrant, str(error)) from None
    return {each: summarize(samples[each] or [cold[each]]) for each in cold}


def _contenders(costs: Mapping[int, float], seconds: float) -> list[int]:
    """If time is short, entrants that are far behind leave their turns to the rest."""
    is_short = seconds + _OVERRUN_SECONDS < LEAST_ROUNDS * sum(costs.values())
    reach = _FAR_BEHIND * min(costs.values())
    return [each for each, cost in costs.items() if not is_short or cost < reach]


def _has_time(rounds_done: int, round_seconds: float, end: float) -> bool:
    overrun = _OVERRUN_SECONDS if rounds_done < LEAST_ROUNDS else 0
    return time.monotonic() + round_seconds < end + overrun


def _rotated(order: list[int], number: int) -> list[int]:
    """Starts each round with the next entrant, and turns round after each cycle of starts."""
    cycle, start = divmod(number, len(order))
    rotated = order[start:] + order[:start]
    return rotated[::-1] if cycle % 2 else rotated
