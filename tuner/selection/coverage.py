"""Tells whether each config of a spec has reached its dispatch, and no other."""

from collections.abc import Collection, Mapping

from tuner.frontend.listing import Listing
from tuner.records import DispatchCheck


def spec_coverage(
    listing: Listing, tuned: Collection[str], reached: Mapping[str, str]
) -> dict[str, DispatchCheck]:
    """Judges each of a listing's dispatches, by signature.

    Args:
        tuned: The signatures for which the spec has a config.
        reached: What ``applied_signatures`` found.
    """
    checks = {}
    for entry in listing.entries:
        signature = entry.dispatch.signature
        received = {reached.get(name) for name in entry.names}
        if received - {signature, None} or (signature in received and signature not in tuned):
            checks[signature] = DispatchCheck(entry.name, "misapplied")
        elif signature not in tuned:
            checks[signature] = DispatchCheck(entry.name, "default")
        else:
            checks[signature] = DispatchCheck(
                entry.name, "ignored" if None in received else "applies"
            )
    return checks


def mismatched(listing: Listing, tuned: Collection[str], reached: Mapping[str, str]) -> set[str]:
    """Finds the signatures whose config misses its dispatch, or lands on another."""
    checks = spec_coverage(listing, tuned, reached)
    missed = {each for each in tuned if each not in checks or checks[each].status != "applies"}
    owners = {name: reading.dispatch.signature for name, (_, reading) in listing.functions.items()}
    return missed | {each for name, each in reached.items() if owners.get(name, each) != each}
