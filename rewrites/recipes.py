"""Which rules make a version of a program, and the flag that selects that version."""

import re
from collections.abc import Iterable
from typing import Any

from dispatch_ir.rules import Rule
from rewrites.rules import RULES

Recipe = tuple[str, ...]
"""The names of some rules."""

APPROXIMATING: Recipe = tuple(rule.name for rule in RULES)
USUAL: Recipe = tuple(name for name in APPROXIMATING if name not in ("precision", "fuse_rounding"))
CALIBRATING: Recipe = (
    *APPROXIMATING[: APPROXIMATING.index("precision") + 1],
    "fold_operands",
    "pack_weights",
)
"""Leaves the input of each product in memory as the rule ``precision`` sees it."""
BIG_GAINS = tuple(rule.name for rule in RULES if rule.pays)
_FLAG = (
    "--iree-preprocessing-pass-pipeline="
    "builtin.module(transform-interpreter{entry-point=select_%s},symbol-dce)"
)


def rules_of(recipe: Recipe) -> list[Rule[Any]]:
    return [rule for rule in RULES if rule.name in recipe]


def version_flag(version: str) -> str:
    return _FLAG % version


def version_in(flags: Iterable[str]) -> str | None:
    """Gives the version that some compiler flags select."""
    pattern = re.escape(_FLAG).replace("%s", r"(\w+)")
    return next((found[1] for flag in flags if (found := re.fullmatch(pattern, flag))), None)
