"""``--call``: one function, its inputs, and how often it is called beside the others."""

import itertools
import math
import re
import shlex
from dataclasses import dataclass

from tuner.errors import InputError

_FUNCTION = re.compile(r"(?!(?:[su]?i\d+|b?f\d\w*|index|true|false)$)@?[a-z_][\w$]*", re.I)
_REPEATED = re.compile(r"(?:(\d{1,4})\*)?(.*)", re.S)
_WEIGHT = "weight="


@dataclass(frozen=True)
class CallOptions:
    """With ``inputs`` of ``None``, a function can be listed but not run."""

    function: str | None
    inputs: tuple[str, ...] | None
    weight: float = 1.0

    def __str__(self) -> str:
        runs = ((text, len(list(run))) for text, run in itertools.groupby(self.inputs or ()))
        inputs = (f"{count}*" * (count > 1) + shlex.quote(text) for text, count in runs)
        return " ".join(filter(None, (self.function, *inputs, f"{_WEIGHT}{self.weight:g}")))


def parse_call(text: str, function: str | None = None) -> CallOptions:
    """Reads ``[FUNCTION] [COUNT*]INPUT... [weight=NUMBER]``."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"--call {text!r}: {str(error).lower()}") from None
    if words and _FUNCTION.fullmatch(words[0]):
        function = words.pop(0)
    inputs, weight = [], 1.0
    for word in words:
        if word.lower().startswith(_WEIGHT):
            weight = _weight(word[len(_WEIGHT) :], text)
        elif found := _REPEATED.fullmatch(word):
            inputs += [found[2]] * int(found[1] or 1)
    return CallOptions(function, tuple(inputs), weight)


def _weight(number: str, text: str) -> float:
    try:
        if 0 < float(number) < math.inf:
            return float(number)
    except ValueError:
        pass
    raise InputError(f"--call {text!r}: the weight must be a number above zero, as in weight=64")
