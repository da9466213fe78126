"""Small tools for choosing knob values."""

import math
from collections.abc import Sequence
from typing import TypeVar

from search_spaces.space import Knob, Knobs

K = TypeVar("K", bound=Knob)


class Choices:
    """Settles a wish knob by knob, each among the options that the earlier ones leave."""

    def __init__(self, wish: Knobs) -> None:
        self._wish = wish
        self.made: dict[str, Knob] = {}

    def pick(self, name: str, options: Sequence[K], default: K | None = None) -> K:
        """Takes the option nearest to the wish, else to ``default``, else the first."""
        choice = nearest(self._wish.get(name, default), options)
        self.made[name] = choice
        return choice


def nearest(wanted: Knob | None, options: Sequence[K]) -> K:
    """Finds a value among options: numbers by their ratio, anything else by equality."""
    if type(wanted) is int and all(type(option) is int for option in options):
        goal = math.log1p(max(wanted, 0))
        return min(options, key=lambda option: abs(math.log1p(int(option)) - goal))
    return next((option for option in options if option == wanted), options[0])


def ceil_div(total: int, part: int) -> int:
    """Counts the parts that cover a total."""
    return -(-total // part)


def round_up(total: int, part: int) -> int:
    """Gives the least multiple of ``part`` that covers a total."""
    return ceil_div(total, part) * part
