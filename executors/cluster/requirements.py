"""What a job asks of a node, what the node answers, and how a cluster fails."""

import importlib.metadata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from executors.base import Executor

_PACKAGES = ("iree-base-compiler", "iree-base-runtime", "lowering-tuner")


class ClusterError(Exception):
    """The cluster cannot be reached, or cannot do the work. The message says why."""


class AddressError(ClusterError):
    """What the user gave for a cluster's address is none."""


def installed_versions() -> dict[str, str]:
    """Gives the versions that must be the same on every node."""
    return {name: importlib.metadata.version(name) for name in _PACKAGES}


@dataclass(frozen=True)
class Requirements:
    """How a node serves one target. The functions are called on the node.

    Attributes:
        target: The target's name, for messages.
        make_executor: Gives the executor for the cores in the caller's affinity mask.
        unsupported: Says why a node with so many cores cannot measure the target, or gives ``""``.
    """

    target: str
    make_executor: Callable[[], Executor]
    unsupported: Callable[[int], str]
    versions: Mapping[str, str] = field(default_factory=installed_versions)

    def mismatch(self) -> str:
        """Says which package of this machine differs from the driver's, if one does."""
        for name, found in installed_versions().items():
            if found != (wanted := self.versions[name]):
                return (
                    f"it has {name} {found} and the driver has {wanted}: install the same on both"
                )
        return ""


@dataclass(frozen=True)
class Capabilities:
    """What a node can do for a job.

    Attributes:
        slots: Zero if it can do nothing.
        unsupported: Why it cannot measure. With slots it still compiles.
        lasting: Whether asking again would get the same answer.
    """

    slots: int
    unsupported: str = ""
    lasting: bool = True
