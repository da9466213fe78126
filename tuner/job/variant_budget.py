"""Limits what a job spends on variants, so that a large model has trials left for the best one."""

from collections.abc import Sequence

from tuner.frontend.listing import Listing
from tuner.search.task_list import FEW_DISPATCHES
from tuner.search.variants import (
    Variant,
)
from tuner.session import Session

_VARIANTS_SHARE = 0.22
_LATEST_START = 0.4
"""The share of the budget after which no variant is worth preparing."""
_SECONDS_FOR_A_DISPATCH = 1.5
"""To isolate it and to try one config."""
_LISTING_FACTOR = 1.5
"""Reading and tracing come on top of the compiler's front end."""


class VariantBudget:
    """The core seconds that are left for looking at further variants."""

    def __init__(self, session: Session, lead: Listing) -> None:
        self._session, self._lead = session, lead
        self._left = _VARIANTS_SHARE * session.budget.seconds * session.executor.slots
        self._signatures = {entry.dispatch.signature for entry in lead.entries}
        verdict = session.store.verdict(session.workload)
        self._last_winner = verdict.variant if verdict else None

    def in_order(self, variants: Sequence[Variant]) -> list[Variant]:
        """Puts first the variant that an earlier run exported."""
        return sorted(variants, key=lambda each: not self.won_before(each))

    def affords_listing(self, variant: Variant) -> bool:
        """Pays for finding a variant's dispatches, if there is enough."""
        budget = self._session.budget
        in_time = budget.spent <= _LATEST_START * budget.seconds
        price = _LISTING_FACTOR * self._lead.front_end_seconds
        is_small = len(self._lead.entries) <= FEW_DISPATCHES
        return self.won_before(variant) or (in_time and (is_small or self._pay(price)))

    def affords_trials(self, variant: Variant, listing: Listing) -> bool:
        """Pays for a first trial of each dispatch that no earlier variant has."""
        limit = self._session.scope.compile_budget
        if limit and listing.front_end_seconds > limit:
            return False
        fresh = {entry.dispatch.signature for entry in listing.entries} - self._signatures
        is_free = self.won_before(variant) or len(fresh) <= FEW_DISPATCHES
        if not is_free and not self._pay(_SECONDS_FOR_A_DISPATCH * len(fresh)):
            return False
        self._signatures |= fresh
        return True

    def has_winner_beside(self, lead: Variant) -> bool:
        """Tells whether the latest export of this program used another variant."""
        return self._last_winner not in (None, lead.flags) and not self.won_before(lead)

    def won_before(self, variant: Variant) -> bool:
        """Tells whether the latest export of this program used a variant."""
        return bool(variant.flags) and set(variant.flags) <= set(self._last_winner or ())

    def _pay(self, seconds: float) -> bool:
        if seconds > self._left:
            return False
        self._left -= seconds
        return True
