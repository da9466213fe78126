"""Words the end of a job as the record that is stored and exported."""

from executors.compiler import ONE_THREAD
from executors.interface import Timing
from results.records import Choice, Verdict
from search_spaces.outcome import Status
from search_spaces.space import DEFAULT
from tuner.finish.entrant import Entrant
from tuner.finish.race import Final
from tuner.search.baselines import Baselines
from tuner.session import Session
from tuner.variants import PLAIN


def verdict_of(session: Session, final: Final, baselines: Baselines) -> Verdict:
    """Gathers the winner's flags and configs, and the figures of its race."""
    default = baselines.builds.get(PLAIN)
    listing = final.winner.lineup.listing
    for_the_spec = [ONE_THREAD] if final.winner.changed else []
    return Verdict(
        flags=(*listing.flags, *final.winner.extra_flags, *for_the_spec),
        variant=final.winner.flags,
        choices=_choices(final.winner),
        cost=seconds_of(final.timing),
        default_cost=seconds_of(final.stock.get(PLAIN)),
        stock_cost=seconds_of(final.best_stock),
        noise=final.timing.noise,
        compile_seconds=final.build.seconds,
        default_compile_seconds=default.seconds
        if default and default.status is Status.OK
        else None,
        repairs=listing.program.model.repairs if listing.program.model else (),
    )


def seconds_of(timing: Timing | None) -> float | None:
    return timing.cost if timing else None


def _choices(winner: Entrant) -> tuple[Choice, ...]:
    choices = []
    for member in winner.lineup.members:
        if search := member.search:
            pick, default = winner.pick(search), search.history.default
            is_unsearched = pick.config != DEFAULT and not search.was_searched
            choice = Choice(
                member.entry.name,
                search.subject,
                pick.config,
                member.calls or 1,
                pick.cost,
                pick.default_cost,
                pick.compile_seconds,
                default.compile_seconds if default else None,
                borrowed=is_unsearched and pick.config in search.borrowed,
                guessed=is_unsearched and pick.config not in search.borrowed,
            )
            choices.append(choice)
    return tuple(choices)
