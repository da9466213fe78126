"""Times several modules in turns."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from executors.interface import Timing, Value
from executors.processes.supervisor import ChildError
from executors.runtime.track import Track
from executors.slot import Slot
from executors.verdict import summarize

_ROUNDS = 30
_LONGEST_TURN = 0.03
"""Short turns see the same load as their neighbours, which is what lets it cancel out."""


@dataclass
class _EntrantError(Exception):
    entrant: int
    reason: str


def run_race(
    slot: Slot, modules: Sequence[bytes], function: str, inputs: Sequence[Value], seconds: float
) -> list[Timing]:
    """Races modules. One that fails is dropped, and the others start over in a fresh worker."""
    end = time.monotonic() + seconds
    entrants = dict(enumerate(modules))
    timings: dict[int, Timing] = {}
    while entrants:
        try:
            timings |= _heat(slot, entrants, function, inputs, end)
            break
        except _EntrantError as failure:
            timings[failure.entrant] = Timing(None, reason=failure.reason)
            del entrants[failure.entrant]
            end = max(end, time.monotonic() + seconds / 2)
    return [timings[entrant] for entrant in range(len(modules))]


def _heat(
    slot: Slot, entrants: Mapping[int, bytes], function: str, inputs: Sequence[Value], end: float
) -> dict[int, Timing]:
    order = list(entrants)
    entrant, timeout = order[0], slot.run_timeout
    cold: dict[int, float] = {}
    samples: dict[int, list[float]] = {each: [] for each in order}
    try:
        with slot.runner() as worker, slot.host.supervisor.quiet(worker.child, slot.all_cores):
            track = worker.keep(Track, function, inputs, slot.threads, timeout=timeout)
            for entrant in order:
                cold[entrant] = track.call(Track.enter, entrant, entrants[entrant], timeout=timeout)
            turn = min(_LONGEST_TURN, (end - time.monotonic()) / (_ROUNDS * len(order)))
            round_seconds = sum(cold.values())
            for number in itertools.count():
                start = time.monotonic()
                # A first round is worth a short overrun, since cold calls say little.
                if start + round_seconds > end and (number or round_seconds > 0.25):
                    break
                for entrant in _rotated(order, number):
                    samples[entrant].append(track.call(Track.turn, entrant, turn, timeout=timeout))
                round_seconds = time.monotonic() - start
    except ChildError as error:
        raise _EntrantError(entrant, str(error)) from None
    return {each: summarize(samples[each] or [cold[each]]) for each in order}


def _rotated(order: list[int], number: int) -> list[int]:
    """Starts each round with the next entrant, and turns round after each cycle of starts."""
    cycle, start = divmod(number, len(order))
    rotated = order[start:] + order[:start]
    return rotated[::-1] if cycle % 2 else rotated
