"""Choosing the data that a program is called with."""

from dataclasses import dataclass

from executors.interface import Value
from tuner.programs.listing import Listing
from tuner.programs.phases import TIMEOUT


@dataclass(frozen=True, eq=False)
class Arguments:
    """What a program's function is called with, in every variant: pass ``values`` to executors."""

    values: tuple[Value, ...]


def choose_arguments(listing: Listing, timeout: float = TIMEOUT) -> Arguments:
    """Generates the inputs that have no data, keeping indices in range and outputs lively."""
    raise NotImplementedError
