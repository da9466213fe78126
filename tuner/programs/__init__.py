"""From a user's file to the tasks that executors run.

Each step compiles through an executor, and raises ``TunerError`` if it fails or runs out of time.

Example:
    ::

        flags = target_flags(target)
        program = load_program(Path("matmul.mlir"), None, [], 0, flags, executor)
        listing = list_dispatches(program, flags, executor)
        arguments = choose_arguments(listing)  # Once: they serve every variant.
        for workload in prepare_workloads(listing, arguments, target, executor):
            print(workload.entry.name, workload.calls, workload.task)
"""

from tuner.programs.arguments import Arguments, choose_arguments
from tuner.programs.listing import Entry, Listing, list_dispatches, reached
from tuner.programs.program import Program, load_program
from tuner.programs.workloads import Isolated, prepare_workloads

__all__ = [
    "Arguments",
    "Entry",
    "Isolated",
    "Listing",
    "Program",
    "choose_arguments",
    "list_dispatches",
    "load_program",
    "prepare_workloads",
    "reached",
]
