"""From a target's name to the CPU that it means, and from there to the compiler's flags."""

from tuner.targets.flags import target_flags
from tuner.targets.resolution import list_targets, resolve_target, unsupported_here

__all__ = ["list_targets", "resolve_target", "target_flags", "unsupported_here"]
