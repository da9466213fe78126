"""From a target's name to the CPU that it means, and from there to the compiler's flags."""

from tuner.targets.flags import target_flags
from tuner.targets.resolution import (
    absence_of,
    list_targets,
    resolve_target,
    stand_in_for,
    unsupported_here,
)

__all__ = [
    "absence_of",
    "list_targets",
    "resolve_target",
    "stand_in_for",
    "target_flags",
    "unsupported_here",
]
