"""Links the scripts of some dispatches into one module, under an entry point that matches them."""

import re
from collections.abc import Container, Sequence

from iree.compiler import ir
from iree.compiler.dialects import transform

from search_spaces.space import RefusedError
from strategies.anatomy import Anatomy
from strategies.library import entry_point, materialized, new_library
from strategies.matching.layouts import layouts
from strategies.matching.matcher import build_matcher
from strategies.registry import strategy_named
from strategies.script import Script
from strategies.section import Section
from strategies.site import Assignment
from strategies.transforms import PROPAGATE, SUPPRESS, annotate, if_any, op_handle

MARKER = "tuner.signature"
"""A script leaves its dispatch's signature on the function, in an attribute of this name."""


def link(
    assignments: Sequence[Assignment], entry: str, *, is_materialized: bool = False
) -> tuple[ir.Module, dict[str, Assignment]]:
    """Gives the module, and the assignment that each script's sequence stands for, by its name.

    Args:
        is_materialized: Whether the entry point is called by one that has done that already.
    """
    module = new_library()
    scripts: dict[str, Assignment] = {}
    matchers: dict[str, str] = {}
    for assignment in assignments:
        source = ir.Module.parse(assignment.site.function)
        anatomy = Anatomy(source.body.operations[0])
        for _ in layouts(anatomy):
            name = _fresh_name(assignment.site.name, scripts)
            scripts[name] = assignment
            matchers[name] = _add_dispatch(Section(module, name), anatomy, assignment)
    _add_entry_point(module, entry, matchers, is_materialized)
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise RefusedError(f"the script is not valid: {error}") from error
    return module, scripts


def _fresh_name(dispatch: str, taken: Container[str]) -> str:
    """Names the sequence that lowers a dispatch."""
    stem = "lower_" + re.sub(r"\W", "_", dispatch, flags=re.ASCII)
    fresh, copies = stem, 1
    while fresh in taken:
        copies += 1
        fresh = f"{stem}_{copies}"
    return fresh


def _add_dispatch(section: Section, anatomy: Anatomy, assignment: Assignment) -> str:
    """Adds a script and its matcher, and gives the matcher's name."""
    strategy = strategy_named(assignment.config.strategy)
    with section.sequence("") as function:
        script = Script(section, anatomy, function)
        strategy(script, assignment.problem, assignment.config.knobs)
        annotate(script.function, MARKER, ir.StringAttr.get(assignment.problem.dispatch.signature))
        transform.YieldOp([])
    return build_matcher(section, anatomy)


def _add_entry_point(
    module: ir.Module, name: str, matchers: dict[str, str], is_materialized: bool
) -> None:
    """All matchers run before any script, since a script may invalidate the function's handles."""
    with entry_point(module, name, consumes=not is_materialized) as given:
        function = given if is_materialized else materialized(given)
        hits = {
            script: transform.IncludeOp([op_handle()], matcher, SUPPRESS, [function]).result
            for script, matcher in matchers.items()
        }
        for script, hit in hits.items():
            with if_any(hit) as matched:
                transform.IncludeOp([], script, PROPAGATE, [matched])
        transform.YieldOp([function])
