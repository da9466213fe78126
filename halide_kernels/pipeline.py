"""What the search space knows of a pipeline. Dimensions are in Halide's order, innermost first."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Coordinate:
    """One coordinate of a call.

    Attributes:
        variables: The pure and the reduction variables in it.
        offset: If it is their sum plus a constant, that constant.
        scale: Roughly how far it moves when a variable moves by one.
        is_clamped: Whether it stays in bounds, whatever the variables are.
        is_data: Whether it depends on a value that was loaded.
    """

    variables: frozenset[str]
    offset: int | None
    scale: float = 1.0
    is_clamped: bool = False
    is_data: bool = False


@dataclass(frozen=True)
class FuncCall:
    """A call of the Func at the position ``callee``."""

    callee: int
    indices: tuple[Coordinate, ...]


@dataclass(frozen=True)
class ReductionVar:
    """A reduction variable. Unless it ``is_constant``, its extent is a guess at the tuned sizes."""

    name: str
    extent: int
    is_constant: bool


@dataclass(frozen=True)
class Stage:
    """A Func's pure definition, or one of its updates.

    Attributes:
        dims: The dimensions that are plain variables on the left, and so can be scheduled freely.
        accesses: The distinct calls of other Funcs.
        is_associative: Whether it adds to each element, or takes a minimum or a maximum with it.
        scatters: Whether data decides which element it updates, as in a histogram.
    """

    dims: tuple[int, ...]
    accesses: tuple[FuncCall, ...]
    operations: int
    reductions: tuple[ReductionVar, ...] = ()
    is_associative: bool = False
    scatters: bool = False

    @property
    def is_scan(self) -> bool:
        """Whether each step of its reduction waits for the one before."""
        return bool(self.reductions) and not (self.is_associative or self.scatters)

    @property
    def depth(self) -> int:
        """How many steps its reduction takes."""
        return math.prod(each.extent for each in self.reductions)


@dataclass(frozen=True)
class HalideFunc:
    """One Func. Its name and its variables are identifiers, and unique in the pipeline.

    Attributes:
        position: What ``Pipeline.get_func`` takes.
        stem: Halide's own name, without the digits that make it unique.
        extents: Of the region that is needed at the tuned sizes. Only a buffer's are exact.
        stages: None for an extern Func.
        output: If it is one, the negative index of its first buffer among the arguments.
        is_placed: Whether the generator puts it at the root, even for an autoscheduler.
        holds_partials: Whether ``rfactor`` made it, with a last dimension for a vector's lanes.
    """

    position: int
    name: str
    stem: str
    variables: tuple[str, ...]
    bits: int
    is_float: bool
    stages: tuple[Stage, ...]
    extents: tuple[int, ...] = ()
    is_input: bool = False
    output: int = 0
    is_placed: bool = False
    holds_partials: bool = False

    @property
    def is_output(self) -> bool:
        return self.output < 0

    @property
    def has_updates(self) -> bool:
        return len(self.stages) > 1

    @property
    def scanned(self) -> set[int]:
        """The dimensions that an update goes through whole, however little of them is needed."""
        return {d for d in range(len(self.variables)) for s in self.stages if d not in s.dims}

    def work(self, at: int) -> int:
        """Counts the times that a stage is evaluated."""
        return self.stages[at].depth * math.prod(self.extents[d] for d in self.stages[at].dims)

    @property
    def is_cheap(self) -> bool:
        """Whether computing an element costs about as much as loading it."""
        return not self.has_updates and self.stages[0].operations <= 1

    @property
    def main(self) -> int:
        """The position of the stage that does most of the work."""
        stages = range(bool(self.scanned), len(self.stages))
        return max(stages, key=lambda at: (self.work(at), at))


@dataclass(frozen=True)
class FuncGraph:
    """A generator's Funcs, each after those that it calls.

    Attributes:
        outputs: The generator's names for them.
        target: As Halide spells it.
    """

    name: str
    functions: tuple[HalideFunc, ...]
    outputs: tuple[str, ...]
    target: str
