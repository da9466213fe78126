"""What a job asks of a node, what the node answers, and how a cluster fails."""

import importlib.metadata
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from dispatch_ir.target import Target
from executors.processes.machine import cpu_part

_PACKAGES = ("iree-base-compiler", "iree-base-runtime", "lowering-tuner")


class ClusterError(Exception):
    """The cluster cannot be reached, or cannot do the work. The message says why."""


class AddressError(ClusterError):
    """What the user gave for a cluster's address is none."""


def installed_versions(packages: Iterable[str] = ()) -> dict[str, str]:
    """Gives the versions that must be the same on every node: ours, and those of some packages."""
    return {name: _version(name) for name in (*_PACKAGES, *packages)}


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "missing"


@dataclass(frozen=True)
class Requirements:
    """What one job needs.

    Attributes:
        unsupported: Is called on a node. It says why one with so many cores cannot measure the
            target, or gives ``""``.
        cores: The most that the job keeps busy, and what it asks an autoscaler for.
        part: Is called on a node, and names its processor.
    """

    target: Target
    unsupported: Callable[[int], str]
    cores: int | None = None
    part: Callable[[], str] = cpu_part
    job: str = field(default_factory=lambda: uuid.uuid4().hex)
    versions: Mapping[str, str] = field(default_factory=installed_versions)

    def mismatch(self) -> str:
        """Says which package of this machine differs from the driver's, if one does."""
        for name, found in installed_versions(self.versions).items():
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
        part: The processor. Times are compared only among nodes of one part.
        jobs: How many share the node's slots.
    """

    slots: int
    unsupported: str = ""
    lasting: bool = True
    part: str = ""
    jobs: int = 1

    @property
    def spare(self) -> int:
        """How much work waits on a large node, to keep it busy while results travel in batches."""
        return self.slots // 3

    @property
    def batch_seconds(self) -> float:
        """How long it gathers results, since a call costs the driver as much as several trials."""
        return min(0.01 * self.spare, 0.12)
