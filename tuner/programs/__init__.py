"""From a user's file to the tasks that executors run.

Each step compiles through an executor, and raises ``TunerError`` if it fails or runs out of time.

Example:
    ::

        flags = target_flags(target)
        program = load_program(Path("matmul.mlir"), None, [], 0, flags, executor)
        listing = list_dispatches(program, flags, executor)
        arguments = choose_arguments(listing)  # Once: they serve every variant.
        for each in prepare_tasks(listing, arguments, target, executor):
            print(each.entry.name, each.calls, each.task)
"""

from tuner.programs.arguments import Arguments, choose_arguments
from tuner.programs.listing import Entry, Listing, list_dispatches, list_source, reached
from tuner.programs.program import Program, load_program
from tuner.programs.tasks import Isolated, prepare_tasks

__all__ = [
    "Arguments",
    "Entry",
    "Isolated",
    "Listing",
    "Program",
    "choose_arguments",
    "list_dispatches",
    "list_source",
    "load_program",
    "prepare_tasks",
    "reached",
]
