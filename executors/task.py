"""One dispatch, isolated so that it can be compiled, checked and timed alone."""

from dataclasses import dataclass

from executors.sample import Sample
from search_spaces.space import Problem
from strategies.site import Site


@dataclass(frozen=True, eq=False)
class Task:
    """What every trial of one problem shares.

    Tasks compare by identity. An executor keeps work that it has done for a task, such as the
    reference outputs, so pass the same object for each trial.

    Attributes:
        site: The one dispatch function of ``module``.
        module: The isolated program, as MLIR bytecode at ``executable-sources``. Its ``@main``
            takes a tensor for each binding that is not write-only, in order, then the dispatch's
            scalars (``index`` as ``i64``). It returns a tensor for each binding that is not
            read-only, in order. A read-write binding is tied: it is updated in place.
        flags: The ``iree-compile`` flags of the target and of the program's variant.
        samples: All are checked, and the first is timed.
    """

    problem: Problem
    site: Site
    module: bytes
    flags: tuple[str, ...]
    samples: tuple[Sample, ...]
