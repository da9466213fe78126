"""Checks every element that a build of the whole program computes.

Most builds agree with IREE's own to within rounding. But sums may be reordered, and a changed last
digit can flip a rounding or an argmax. Then other right runs show how far that may go: those of a
model's own runtime, and those of the reference, which also tell whether IREE's build is right.
"""

import time
from collections.abc import Callable, Sequence

from dispatch_ir.elements import bits, is_float
from dispatch_ir.reference.comparison import Envelope, tolerance_for
from dispatch_ir.sample import Value
from executors.base import Executor
from rewrites.recipes import version_in
from tuner.errors import TunerError
from tuner.frontend.listing import Listing
from tuner.frontend.phases import TIMEOUT
from tuner.selection.conformance import Conformance
from tuner.tracing.arguments import Arguments
from tuner.tracing.trace import extreme_outputs

_REFERENCE_RUNS = (3, 6, 12)
_UNREFERENCED_FACTOR = 5
"""Widens the tolerance for a program that the reference cannot compute."""


def narrowest_float(listing: Listing) -> int | None:
    """Gives the bits of the least exact type that a program computes in."""
    dispatches = [entry.dispatch for entry in listing.entries]
    elements = {each.element for dispatch in dispatches for each in dispatch.bindings}
    elements |= {each.element for dispatch in dispatches for each in dispatch.tensors()}
    return min((bits(element) for element in elements if is_float(element)), default=None)


class OutputCheck:
    """Judges the outputs of one call in a program's builds.

    Args:
        listing: Of any variant.
        plain: Gives the listing that the reference computes, if that is another.
        first: The check of the program's first call.
    """

    def __init__(
        self,
        listing: Listing,
        arguments: Arguments,
        executor: Executor,
        plain: Callable[[], Listing] | None = None,
        first: "OutputCheck | None" = None,
    ) -> None:
        self._plain, self._executor = plain or (lambda: listing), executor
        self._flags = [flag for flag in listing.flags if not version_in([flag])]
        self._call, self._values = arguments.call, arguments.values
        self._tolerance = tolerance_for(narrowest_float(listing))
        self._golden: Sequence[Value] | None = None
        self._reference_runs: list[list[Value]] = []
        self._has_reference = True
        model, tolerance = listing.program.model, self._tolerance or tolerance_for(32)
        shared = first.conformance if first else None
        self.conformance: Conformance | None = None
        if model:
            self.conformance = Conformance(model, self._values, tolerance, shared)

    def difference(self, outputs: Sequence[Value], *, is_stock: bool) -> str | None:
        """Says how some outputs are wrong, if they are. Raises as ``Conformance`` does."""
        if self._golden is not None and not Envelope([self._golden], self._tolerance).difference(
            outputs
        ):
            return None
        is_taken_on_trust = self._golden is None and is_stock and not self._call.weight
        if (
            self.conformance
            and not is_taken_on_trust
            and (self._call.weight or self.conformance.is_defined)
        ):
            found = self.conformance.difference(outputs, self._flags, self._executor)
            if found and self._is_ill_conditioned(outputs, self.conformance.outputs):
                found = None
            is_exact = self._golden is not None and not self._tolerance
            if not is_exact:
                self._golden = self._golden or (None if found else outputs)
                return found
        if self._golden is None:
            found = None if is_stock else self._against_reference(outputs)
            self._golden = None if found else outputs
            return found
        if (found := self._against_reference(outputs)) or self._has_reference:
            return found
        return Envelope([self._golden], _UNREFERENCED_FACTOR * self._tolerance).difference(outputs)

    def refutation(self, outputs: Sequence[Value]) -> str | None:
        """Judges outputs again, if the reference has been asked since they passed."""
        return self._against_reference(outputs) if self._reference_runs else None

    def _is_ill_conditioned(self, *outputs: Sequence[Value]) -> bool:
        """Whether the rounding of sums explains all of these, as where a variance cancels."""
        if not self._tolerance or any(map(self._against_reference, outputs)):
            return False
        return bool(self._reference_runs)

    def _against_reference(self, outputs: Sequence[Value]) -> str | None:
        runs, found = self._reference_runs, None
        for count in _REFERENCE_RUNS if self._tolerance else (1, 2):
            while self._has_reference and len(runs) < count:
                run = self._reference_run(len(runs))
                self._has_reference = run is not None
                runs += [run] if run is not None else []
            if not runs or not (found := Envelope(runs, self._tolerance).difference(outputs)):
                return None
        return found

    def _reference_run(self, seed: int) -> list[Value] | None:
        try:
            deadline = time.monotonic() + TIMEOUT
            return extreme_outputs(self._plain(), self._call, self._values, seed, deadline)
        except TunerError:  # Stock IREE need not be able to read a model.
            return None
