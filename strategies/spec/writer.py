"""Writes the tuning spec of a program."""

from collections.abc import Sequence

from iree.compiler import ir

from search_spaces.space import DEFAULT
from strategies.spec.indexing import indexed
from strategies.spec.linking import MARKER, Assignment, link, print_library

_ENTRY_POINT = "apply_all"
_MOST_UNINDEXED = 4


def build_spec(assignments: Sequence[Assignment]) -> str:
    """Gives the text of a spec that applies each config to its dispatch, in any program.

    The scripts of a few dispatches stand in the open, and those of many are indexed. VMVX reads
    its spec only once, and could not open an indexed one.

    Raises:
        RefusedError: A strategy is unknown, or cannot lower its dispatch with its config.
    """
    effective = _effective(assignments)
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        if len(effective) > _MOST_UNINDEXED and not effective[0].problem.target.is_vmvx:
            module = indexed(effective, _ENTRY_POINT)
            comments = {_ENTRY_POINT: "//\n".join(map(_comment, effective))}
        else:
            module, scripts = link(effective, _ENTRY_POINT)
            comments = {name: _comment(assignment) for name, assignment in scripts.items()}
        return print_library(module, comments)


def applied_signature(function: ir.OpView) -> str | None:
    """Gives the signature of the dispatch that a spec took a function for, if it changed it."""
    attributes = function.attributes
    return str(attributes[MARKER].value) if MARKER in attributes else None


def _effective(assignments: Sequence[Assignment]) -> list[Assignment]:
    """Keeps the first assignment of each dispatch, unless it leaves the choice to IREE."""
    first: dict[str, Assignment] = {}
    for assignment in assignments:
        first.setdefault(assignment.problem.dispatch.signature, assignment)
    return [assignment for assignment in first.values() if assignment.config != DEFAULT]


def _comment(assignment: Assignment) -> str:
    """Names come from users' files, so nothing in them may end the comment or the line."""
    lines = [assignment.site.name, assignment.config.key, *assignment.note.splitlines()]
    printable = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    return "".join(f"// {line}\n" for line in printable)
