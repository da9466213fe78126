"""An autotuner for the CPU backend of IREE. Only the names below are public.

Each is imported on first use, so that ``import tuner`` loads neither the compiler nor Optuna.

Example:
    >>> import tuner
    >>> result = tuner.tune("matmul.mlir", threads=1, budget="1m")
    >>> result.targets["host"].speedup
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dispatch_ir.problem import Problem as Problem
    from dispatch_ir.problem import RefusedError as RefusedError
    from results.export.loader import LoadError as LoadError
    from results.export.loader import Session as Session
    from results.export.loader import load as load
    from results.query import Answer as Answer
    from search_spaces.registry import register_space as register_space
    from search_spaces.space import Choices as Choices
    from search_spaces.space import Config as Config
    from search_spaces.space import Knobs as Knobs
    from search_spaces.space import SearchSpace as SearchSpace
    from strategies.registry import register_strategy as register_strategy
    from strategies.script.script import Script as Script
    from tuner.api.analysis import merge as merge
    from tuner.api.analysis import report as report
    from tuner.api.analysis import study as study
    from tuner.api.analysis import trials as trials
    from tuner.api.explaining import explain as explain
    from tuner.api.listing import dispatches as dispatches
    from tuner.api.program_query import DispatchAnswer as DispatchAnswer
    from tuner.api.program_query import ProgramAnswer as ProgramAnswer
    from tuner.api.program_query import query_program as query_program
    from tuner.api.program_query import query_spec as query_spec
    from tuner.api.querying import query as query
    from tuner.api.running import JobResult as JobResult
    from tuner.api.running import RunResult as RunResult
    from tuner.api.running import Step as Step
    from tuner.api.running import plan as plan
    from tuner.api.running import run as run
    from tuner.api.tuning import export as export
    from tuner.api.tuning import tune as tune
    from tuner.api.verifying import verify as verify
    from tuner.errors import InputError as InputError
    from tuner.errors import TunerError as TunerError
    from tuner.kernel import CustomKernel as CustomKernel
    from tuner.records import CallResult as CallResult
    from tuner.records import DispatchInfo as DispatchInfo
    from tuner.records import DispatchResult as DispatchResult
    from tuner.records import Explanation as Explanation
    from tuner.records import Interrupted as Interrupted
    from tuner.records import Progress as Progress
    from tuner.records import TargetResult as TargetResult
    from tuner.records import TuneResult as TuneResult
    from tuner.records import Verification as Verification

_NAMES = {
    "dispatch_ir.problem": ("Problem", "RefusedError"),
    "results.export.loader": ("LoadError", "Session", "load"),
    "results.query": ("Answer",),
    "search_spaces.registry": ("register_space",),
    "search_spaces.space": ("Choices", "Config", "Knobs", "SearchSpace"),
    "strategies.registry": ("register_strategy",),
    "strategies.script.script": ("Script",),
    "tuner.api.analysis": ("merge", "report", "study", "trials"),
    "tuner.api.explaining": ("explain",),
    "tuner.api.listing": ("dispatches",),
    "tuner.api.program_query": ("DispatchAnswer", "ProgramAnswer", "query_program", "query_spec"),
    "tuner.api.querying": ("query",),
    "tuner.api.running": ("JobResult", "RunResult", "Step", "plan", "run"),
    "tuner.api.tuning": ("export", "tune"),
    "tuner.api.verifying": ("verify",),
    "tuner.errors": ("InputError", "TunerError"),
    "tuner.kernel": ("CustomKernel",),
    "tuner.records": (
        "CallResult",
        "DispatchInfo",
        "DispatchResult",
        "Explanation",
        "Interrupted",
        "Progress",
        "TargetResult",
        "TuneResult",
        "Verification",
    ),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tuner' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
