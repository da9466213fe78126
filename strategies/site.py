"""Where a script applies."""

from dataclasses import dataclass

from search_spaces.space import Config, Problem


@dataclass(frozen=True)
class Site:
    """One dispatch function, as a tuning spec sees it.

    Attributes:
        name: The name of the dispatch, for the spec's reader.
        function: MLIR bytecode of a module that holds the function alone. Matchers are cut from it.
    """

    name: str
    function: bytes


@dataclass(frozen=True)
class Assignment:
    """A config for a dispatch: one sequence of a spec, under the comment ``note``."""

    site: Site
    problem: Problem
    config: Config
    note: str = ""
