"""A user's own space is offered every problem."""

from dataclasses import replace

import pytest

from dispatch_ir.target import VMVX
from search_spaces import registry
from search_spaces.loops import LoopsSpace
from tests.support.lowering import AVX2, assignments, scale


@pytest.mark.parametrize("target", [AVX2, replace(AVX2, triple=VMVX, features=(), vector_bytes=0)])
def test_a_registered_space_comes_before_the_targets_own(target, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", [])
    problem = replace(assignments(scale(2.0))[0].problem, target=target)
    built_in, own = registry.spaces_for(problem), LoopsSpace(problem)
    registry.register_space(lambda _: own)
    first, *rest = registry.spaces_for(problem)
    assert first is own
    assert [each.strategy for each in rest] == [each.strategy for each in built_in]
