"""Every number that decides which config of which dispatch is tried next."""

from dataclasses import dataclass

from tuner.options.settings import DEFAULT_SAMPLER, SamplerChoice


@dataclass(frozen=True)
class SearchParams:
    """The search's policy. A share is of the search's progress, unless it is a chance."""

    # The task scheduler.
    warm_up_share: float = 0.5
    """Until then, each dispatch of each variant gets its best seed before any gets more."""
    pruning_share: float = 0.35
    """From then on, only ``kept_variants`` are searched."""
    kept_variants: int = 2
    strictness: tuple[float, float] = (3, 33)
    """A variant weighs its speed over the leader's to this power, at the start and at the end."""
    least_weight: float = 1e-3
    """A variant that weighs less gets no trial."""
    stale_trials: int = 20
    """A dispatch's weight halves after this many trials without a gain."""
    least_room: float = 0.05
    """A dispatch that is within this share of the roofline counts as having reached it."""
    ends_at_roofline: bool = True
    """Whether it then gets no more trials, and not just few."""
    quick_chance: float = 0.4
    """Under a compile budget, of trying a config for its compile time."""

    # First guesses.
    most_guesses: int = 4
    share_for_a_guess: float = 0.1
    """Each such share of the program's time earns one more guess, and a try of IREE's choice."""
    outdated_winners: int = 3
    """So many of the best configs of an earlier generator are tried again."""

    # Transfer between dispatches.
    transfer_chance: float = 0.5
    """Of trying the best config of a similar dispatch of the same job."""
    transfers_in_job: int = 3
    transfers_from_store: int = 5
    stored_neighbours: int = 32
    """More than are used, since some have never been searched."""
    least_trials_to_transfer: int = 4
    """With fewer, a dispatch's best config is no more than a seed that its likes have too."""
    leading_seeds: int = 2
    """So many of a space's seeds come before transferred configs."""

    # The choice among a dispatch's spaces.
    farthest_behind: float = 4.0
    """How many times slower than the best a space counts as if none of its configs works."""
    space_strictness: float = 8
    """A space weighs its speed over the best one's to this power, once it has many trials."""
    trials_to_judge: int = 4
    """With so many trials, a space is judged half as strictly."""
    seed_bonus: float = 3.0
    """The weight of a space that has seeds left."""
    trial_overhead_seconds: float = 0.5
    """Added to a space's compile time, by which its weight is divided."""

    # Compile time.
    compile_factor: float = 4
    """A compile is stopped at so many times that of the best config."""
    least_timeout_share: float = 0.4
    """But not before this share of ``--compile-timeout``."""

    # The sampler.
    sampler: SamplerChoice = DEFAULT_SAMPLER
    weighs_compile_time: bool = False
    """Whether compile time is a second objective, as it is under a compile budget."""
    startup_trials: int = 6
    """Under ``tpe``, proposals are random until there are so many trials."""
    population: int = 12
    """Of ``nsga2``."""
    study_window: int = 100
    """A study is rebuilt from this many trials when it has twice as many, to keep asking cheap."""
    study_attempts: int = 4
    study_share: float = 0.25
    """Of the driver's idle time, the most that asking studies may take, after a first burst."""
    study_burst_seconds: float = 2.0

    # The steps from a leading config that stand in for a study.
    step_chance: float = 0.0
    """Of a step even when the study could be asked."""
    early_step_chance: float = 0.85
    trials_for_a_knob: int = 3
    """Under ``tpe``, the first is that chance while a space has had fewer trials than this."""
    leader_weights: tuple[float, ...] = (8, 3, 2, 1)
    """The odds with which a step starts from each of the best few configs."""
    stepped_knobs: tuple[int, ...] = (1, 1, 1, 1, 1, 2, 2, 3)
    """How many of that config's knobs change, by equal odds."""
    step_attempts: int = 6
    random_attempts: int = 100
    """If neither the study nor so many steps and then draws give news, a space is exhausted."""


DEFAULT_PARAMS = SearchParams()
