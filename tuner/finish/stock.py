"""Which of IREE's own builds may serve as a baseline."""

from collections.abc import Mapping, Sequence

from executors.interface import Build
from search_spaces.outcome import Status
from strategies.spec import build_spec
from tuner.finish.entrant import Entrant
from tuner.finish.qualifying import Built, Qualifying, UnfitError
from tuner.search.lineup import Lineup
from tuner.session import Session
from tuner.variants import Variant


def stock_builds(
    session: Session, lineups: Sequence[Lineup], builds: Mapping[Variant, Build]
) -> list[Built]:
    """Keeps those that compiled, and warns of the others."""
    built = []
    for lineup in lineups:
        if (build := builds.get(lineup.variant)) and build.status is Status.OK:
            built.append(Built(Entrant(lineup), build_spec([]), build))
        elif build:
            session.warn(f"IREE's {lineup.variant.name} build is no baseline: {build.reason}")
    return built


def right_ones(
    session: Session, qualifying: Qualifying, stock: Sequence[Built], lineups: Sequence[Lineup]
) -> list[Built]:
    """Keeps the stock builds that have no dispatch known to be wrong, and that agree."""
    wrong = {signature for lineup in lineups for signature in Entrant(lineup).wrong_signatures}
    right = []
    for each in stock:
        lineup = each.entrant.lineup
        if not any(entry.dispatch.signature in wrong for entry in lineup.listing.entries):
            try:
                right.append(qualifying.check(each, is_stock=True))
            except UnfitError as error:
                session.warn(f"IREE's {lineup.variant.name} build is no baseline: {error}")
    return right
