"""What the commands give back. Each record's fields are also the keys of its JSON.

On a target that is emulated, each run time is ``None`` and its ``instructions`` twin has the count.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from dispatch_ir.rules import Decline, LayerChoice
from dispatch_ir.target import NATIVE
from results.records import Precision
from search_spaces.space import Config


@dataclass(frozen=True)
class DispatchResult:
    """What one distinct dispatch of the exported program ends with. Times are for one call.

    Attributes:
        default_status: How IREE's own choice fared, such as ``wrong_result``, if it was tried.
        note: Why it keeps IREE's choice, or what is wrong with that choice.
        origin: Where the config comes from: ``measured`` by a search, ``borrowed`` or ``guessed``.
        layers: The names of the model's layers that it computes.
        share: Of the program's time, for all its calls.
        roofline_share: The least time that this machine's peak rates allow, over its own.
    """

    name: str
    signature: str
    description: str
    calls: int | None
    config: Config
    seconds: float | None = None
    default_seconds: float | None = None
    default_status: str | None = None
    note: str = ""
    instructions: int | None = None
    default_instructions: int | None = None
    origin: str = "measured"
    layers: tuple[str, ...] = ()
    share: float | None = None
    roofline_share: float | None = None


@dataclass(frozen=True)
class CallResult:
    """One of the calls that were tuned for, in the final race.

    Attributes:
        call: Its inputs, as ``--call`` spells them.
        peer_seconds: On the model's own runtime, with as many threads.
    """

    call: str
    tuned_seconds: float | None
    peer_seconds: float | None = None
    speedup_over_peer: float | None = None
    tuned_instructions: int | None = None


@dataclass(frozen=True)
class VariantResult:
    """One set of program-level flags that was considered.

    Attributes:
        prospect_seconds: The sum over its dispatches of calls times best time.
        note: Why it was passed over.
    """

    name: str
    flags: tuple[str, ...]
    prospect_seconds: float | None = None
    note: str = ""
    prospect_instructions: int | None = None


@dataclass(frozen=True)
class TargetResult:
    """One target's export. Times are those of the whole program in the final race.

    Attributes:
        speedup: Over IREE's default build, or ``None`` if that was not raced.
        trials: This run's trials, by outcome.
        best_stock_seconds: Of the faster of the default and data-tiled builds that is not wrong.
        flags: The program-level flags that were chosen. ``flags.txt`` adds the target's.
        compile_seconds: The CPU time of compiling with the export.
        default_wrong: Whether IREE's default build computes a wrong result.
        noisy: Whether the machine was too noisy to tell the export from its closest rival.
        command: The ``iree-compile`` line that uses the export.
        slowest_to_compile: The dispatches with the largest estimated shares of the compile time.
        run_command: The ``iree-run-module`` line that runs the exported module as it was timed.
        searched_share: Of the program's time, the share in dispatches that got more than guesses.
        rewrites: The rules that rewrote the exported program.
        files: Those that a custom kernel has exported. It has no commands.
        timed: If false, the target's CPU or threads were not at hand, and it was only checked.
        peer: The model's own runtime, if it ran in the final race.
        calls: Each call on its own. The other times are their weighted sums.
        layer_choices: What the rules chose among their alternatives, for which layers.
        precision: What ``--max-error`` has traded for speed, if it was given.
    """

    speedup: float | None
    trials: Mapping[str, int]
    tuned_seconds: float | None
    default_seconds: float | None
    data_tiled_seconds: float | None
    best_stock_seconds: float | None
    speedup_over_best_stock: float | None
    flags: tuple[str, ...]
    compile_seconds: float | None
    default_compile_seconds: float | None
    default_wrong: bool
    noisy: bool
    warnings: tuple[str, ...]
    folder: str
    command: str
    slowest_to_compile: Mapping[str, float]
    dispatches: tuple[DispatchResult, ...]
    variants: tuple[VariantResult, ...]
    measure: str = NATIVE
    tuned_instructions: int | None = None
    default_instructions: int | None = None
    data_tiled_instructions: int | None = None
    best_stock_instructions: int | None = None
    run_command: str = ""
    searched_share: float | None = None
    rewrites: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    timed: bool = True
    threads: int = 1
    peer: str | None = None
    peer_seconds: float | None = None
    speedup_over_peer: float | None = None
    calls: tuple[CallResult, ...] = ()
    layer_choices: tuple[LayerChoice, ...] = ()
    precision: Precision | None = None


@dataclass(frozen=True)
class TuneResult:
    """What ``tune`` or ``export`` wrote, by target name."""

    targets: Mapping[str, TargetResult]
    elapsed_seconds: float
    interrupted: bool = False

    def as_json(self) -> dict[str, Any]:
        """Gives the object that ``--json`` prints."""
        return asdict(self)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a search, and the best so far has been exported."""

    def __init__(self, result: TuneResult) -> None:
        super().__init__()
        self.result = result


@dataclass(frozen=True)
class Progress:
    """Where a job stands. Costs are sums over dispatches, from the search's own samples."""

    target: str
    stage: str
    seconds_left: float
    trials: int = 0
    best_cost: float | None = None
    default_cost: float | None = None
    measure: str = NATIVE


DONE = "done"
"""The last stage of a target's job, however that has ended."""

Watcher = Callable[[Progress], None]


@dataclass(frozen=True)
class DispatchInfo:
    """One distinct dispatch of a program.

    Attributes:
        names: Every dispatch function with this structure.
        calls: In one run of the program, or ``None`` if its sizes were not given.
        strategies: Those whose search spaces cover it.
        note: Why it cannot be tuned.
    """

    name: str
    names: tuple[str, ...]
    signature: str
    description: str
    calls: int | None
    strategies: tuple[str, ...]
    note: str = ""


@dataclass(frozen=True)
class Explanation:
    """One dispatch as text, stage by stage.

    Attributes:
        config: The best that is stored, or else the first guess.
        cost: Of one call under that config, in the unit of ``measure``, if it was measured.
        roofline_share: The least time that this machine's peak rates allow, over that cost.
        layers: The names of those of the model whose work it does.
    """

    name: str
    description: str
    graph: str
    nest: str
    config: Config
    schedule: str
    cost: float | None = None
    measure: str = NATIVE
    roofline_share: float | None = None
    layers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rewriting:
    """What the rules made of a program's graph.

    Attributes:
        applied: How many nodes each rule replaced.
        declined: Where a rule found its pattern and changed nothing, and why.
    """

    before: str
    after: str
    applied: Mapping[str, int]
    declined: tuple[Decline, ...]


class Explanations(list[Explanation]):
    """Those of a program's dispatches, and the rewriting that formed them, if any did."""

    rewriting: Rewriting | None = None


@dataclass(frozen=True)
class DispatchCheck:
    """Whether an export does to one dispatch what its ``configs.json`` says.

    Attributes:
        status: ``applies``; ``default`` or ``new`` if it has no config and got none; ``missing``
            if the program no longer has it; ``ignored`` if its config did not reach it;
            ``misapplied`` if it got a config that is not its own.
    """

    name: str
    status: Literal["applies", "default", "new", "missing", "ignored", "misapplied"]

    @property
    def ok(self) -> bool:
        return self.status in ("applies", "default", "new")


@dataclass(frozen=True)
class TargetCheck:
    """Whether one target's export still applies."""

    ok: bool
    dispatches: tuple[DispatchCheck, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Verification:
    """What ``verify`` found, by target name."""

    ok: bool
    targets: Mapping[str, TargetCheck]

    def as_json(self) -> dict[str, Any]:
        """Gives the object that ``--json`` prints."""
        return asdict(self)
