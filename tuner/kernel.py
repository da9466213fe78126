"""The seam for another compiler: what the tuner must be told of one kernel."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from results.export.manifest import FILE_NAME
from search_spaces.space import Config, SearchSpace
from tuner.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class CustomKernel:
    """A kernel that some other compiler builds. ``tune`` and ``export`` take it for a program.

    ``build``, ``load`` and ``reference`` are pickled, and run in child processes under limits.

    Attributes:
        name: What ``tuner query`` knows it by.
        build: Compiles a config. The baseline is the strategy ``default``, which has no knobs.
        load: Makes a function of what ``build`` gave. That takes a sample's arrays, and fills the
            outputs. It may raise ``RefusedError`` for the sizes of a sample that is not timed.
            On an emulated target it returns its count.
        reference: Takes the same arrays, and fills the outputs with the right values.
        samples: Each has the inputs and then the outputs, of which only shape and type matter.
            All are checked, and the first is timed.
        outputs: How many of a sample's arrays are outputs.
        rivals: Further baselines, such as the compiler's other heuristics. ``build`` and ``export``
            get each as a strategy with no knobs. One that is fastest is the winner.
        export: Gives the winner's files, as their texts by name.
        signature: Tells apart kernels of one name that compute different things.
        version: Of whatever else decides the code. The best trials of another are tried again.
        packages: The distributions that it needs. Their versions count as part of ``version``,
            and Ray's nodes must have the same.
        tolerance: A share of each float's size, plus that share of the output's typical size.
            By default it suits the output's type.
        integer_slack: By how much an integer may differ.

    Example:
        >>> kernel = tuner.CustomKernel(
        ...     name="scale", space=space, build=build, load=load, reference=scale, samples=[(x, y)]
        ... )
        >>> tuner.tune(kernel, threads=1, budget="1m")
    """

    name: str
    space: SearchSpace
    build: Callable[[Config], bytes]
    load: Callable[[bytes], Callable[..., object]]
    reference: Callable[..., object]
    samples: Sequence[Sequence[ArrayLike]] = field(repr=False)
    outputs: int = 1
    rivals: Sequence[str] = ()
    export: Callable[[Config], Mapping[str, str]] = lambda _: {}
    signature: str = ""
    version: str = ""
    packages: Sequence[str] = ()
    tolerance: float | None = None
    integer_slack: int = 0

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise InputError(f"a kernel cannot be named {self.name!r}: use letters, digits and -")
        if not self.samples or not all(0 < self.outputs <= len(each) for each in self.samples):
            raise InputError(f"give {self.name} samples that end in its outputs, at least one")
        for array in (np.asarray(each) for sample in self.samples for each in sample):
            if array.dtype.kind not in "biuf":
                raise InputError(f"a sample of {self.name} holds {array.dtype}: give real numbers")

    def files_of(self, config: Config) -> Mapping[str, str]:
        """Calls ``export``, and refuses names that lead out of the folder or are the tuner's."""
        files = self.export(config)
        for name in files:
            if not re.fullmatch(FILE_NAME, name) or name == "configs.json":
                raise InputError(f"{self.name} cannot export a file called {name!r}: rename it")
        return files
