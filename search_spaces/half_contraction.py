"""Contractions that sum in ``f16``, as their source says, on CPUs that compute in it."""

from propcache.api import cached_property

from dispatch_ir.loop_nest.nest import Nest
from dispatch_ir.loop_nest.passes import nest_of
from dispatch_ir.problem import RefusedError
from search_spaces.contraction import ContractionSpace


class HalfContractionSpace(ContractionSpace):
    """Has twice the lanes of ``ContractionSpace``, which sums in ``f32`` and is more exact."""

    strategy = "half_contraction"

    @cached_property
    def nest(self) -> Nest:
        if self.problem.strict_fp or not self.problem.target.computes_in_f16:
            raise RefusedError("sums of f16 are not widened anyway, or the CPU has to widen them")
        nest = nest_of(self.problem, widens=False)
        if [each.element for each in nest.reductions] != ["f16"]:
            raise RefusedError("the dispatch is not one sum of f16")
        return nest
