"""A user's own space is offered every problem, and a strategy's name is its own."""

from dataclasses import replace

import pytest

from dispatch_ir.target import VMVX
from search_spaces import registry
from search_spaces.loops import LoopsSpace
from strategies.registry import register_strategy, strategy_named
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


def test_a_name_serves_one_strategy_which_may_be_loaded_again():
    def loaded(plugin):
        exec("def rows(script, problem, knobs): ...", names := {"__name__": plugin})
        return names["rows"]

    register_strategy("contested", loaded("first"))
    register_strategy("contested", again := loaded("first"))
    for name in "contested", "loops":
        with pytest.raises(ValueError, match=rf"second.rows .* '{name}', .* another name"):
            register_strategy(name, loaded("second"))
    assert strategy_named("contested") is again
