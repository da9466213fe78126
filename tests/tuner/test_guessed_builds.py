"""A large program is built once from guesses, and its dispatches are checked inside that build."""

import json
import re
from dataclasses import replace
from itertools import pairwise

import pytest

import tuner
from executors.racing import Comparison
from strategies import registry
from tests.support.chains import WIDTHS, assert_multiplies, write_chain, wrong_contraction
from tests.support.commands import NO_DATA_TILING
from tests.support.emulated import needs_emulator
from tuner.job.roofline import Peaks
from tuner.selection import dispatch_checks
from tuner.targets import resolve_target

pytestmark = pytest.mark.slow

SECOND = "matmul 12x40x24"


def export(program, target="host", threads=1, **options):
    folder = program.parent
    options |= {"compile_flags": [NO_DATA_TILING], "db": folder / "t.db", "out": folder / "out"}
    return tuner.export(program, targets=[target], threads=threads, **options).targets[target]


def replace_strategy(monkeypatch, other, is_picked):
    right = registry.strategy_named("contraction")

    def strategy(script, problem, knobs):
        (other if is_picked(problem) else right)(script, problem, knobs)

    monkeypatch.setitem(registry._STRATEGIES, "contraction", strategy)


def is_second(problem):
    return (WIDTHS[1], WIDTHS[2]) in [binding.shape for binding in problem.dispatch.bindings]


def refuse(script, problem, knobs):
    raise AssertionError("broken on purpose")


def tried(folder):
    return set(tuner.trials(db=folder / "t.db").description)


def test_a_search_ends_at_the_roofline_unless_its_trials_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.job.roofline.peaks_of", lambda *_: Peaks(f32=1.0, int8=1.0))
    program = write_chain(tmp_path / "chain.mlir")
    options = {"compile_flags": [NO_DATA_TILING], "db": tmp_path / "t.db", "out": tmp_path / "out"}
    ended = tuner.tune(program, threads=1, budget="10m", **options).targets["host"]
    assert sum(ended.trials.values()) == 0 and "ended early" in ended.warnings[-1]
    counted = tuner.tune(program, threads=1, budget="10m", trials=2, **options).targets["host"]
    assert sum(counted.trials.values()) == 2 and not any("early" in x for x in counted.warnings)


def test_right_guesses_need_no_trial_and_each_gets_its_share(tmp_path):
    result = export(program := write_chain(tmp_path / "chain.mlir"))
    assert sum(result.trials.values()) == 0
    assert len(result.dispatches) == 5 and result.default_seconds
    assert sum(each.share for each in result.dispatches) == pytest.approx(1)
    assert all(each.seconds and 0 < each.roofline_share <= 1 for each in result.dispatches)
    assert_multiplies(program, tmp_path / "out/host")


@pytest.mark.parametrize(
    ("fault", "status"), [(wrong_contraction, "wrong_result"), (refuse, "compile_error")]
)
def test_only_a_guess_that_fails_gets_trials(tmp_path, monkeypatch, fault, status):
    replace_strategy(monkeypatch, fault, is_second)
    result = export(program := write_chain(tmp_path / "chain.mlir"))
    assert result.trials[status]
    assert [SECOND in each for each in tried(tmp_path)] == [True]
    assert result.dispatches[1].config.strategy != "contraction"
    assert_multiplies(program, tmp_path / "out/host")


@needs_emulator
def test_an_emulated_build_is_checked_and_counted_in_the_same_way(tmp_path, monkeypatch):
    replace_strategy(monkeypatch, wrong_contraction, is_second)
    result = export(write_chain(tmp_path / "chain.mlir"), "rv64v")
    assert result.trials["wrong_result"] and len(tried(tmp_path)) == 1
    total = sum(each.instructions for each in result.dispatches)
    assert total == pytest.approx(result.tuned_instructions, rel=0.01)


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_dynamic_dispatch_is_checked_at_its_real_sizes_and_at_others(
    tmp_path, monkeypatch, is_foreseen
):
    """Sizes that come from data are not what a trace has foreseen."""
    checked, usual = set(), dispatch_checks._check

    def check(session, listing, build, arguments, members, traced):
        if not is_foreseen:
            traced = {
                s: replace(launch, constants=(7, *launch.constants)) for s, launch in traced.items()
            }
        run, outcomes = usual(session, listing, build, arguments, members, traced)
        assert [each.status for each in outcomes.values()] == ["ok"] * len(traced)
        checked.add(len(arguments.values[0]))
        return run, outcomes

    monkeypatch.setattr(dispatch_checks, "_check", check)
    inputs = ["12x16xf32", *(f"{k}x{n}xf32" for k, n in pairwise(WIDTHS))]
    result = export(program := write_chain(tmp_path / "chain.mlir", "?"), inputs=inputs)
    assert sum(result.trials.values()) == 0 and {1, 12} < checked
    assert_multiplies(program, tmp_path / "out/host", rows=7)


def test_threads_that_are_not_at_hand_get_checked_guesses(tmp_path, monkeypatch):
    replace_strategy(monkeypatch, wrong_contraction, is_second)
    threads = resolve_target("host").threads + 1
    result = export(program := write_chain(tmp_path / "chain.mlir"), threads=threads)
    assert not result.timed and result.tuned_seconds is None and "NOT TIMED" in result.warnings[0]
    assert result.dispatches[0].config.strategy == "contraction"
    assert json.loads((tmp_path / "out/host/configs.json").read_text())["timed"] is False
    assert_multiplies(program, tmp_path / "out/host")


def test_a_job_that_runs_out_says_so_and_blames_neither_configs_nor_noise(tmp_path):
    """A compile budget needs a trial for each dispatch, and there are too few for that."""
    program = write_chain(tmp_path / "chain.mlir")
    options = {"compile_flags": [NO_DATA_TILING], "db": tmp_path / "t.db", "out": tmp_path / "out"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tuner.selection.race.wins", lambda new, *_: False)
        patch.setattr("tuner.selection.race.compare", lambda *_: Comparison.NOISY)
        patch.setattr("tuner.selection.race.LEAST_ROUNDS", 10**6)
        patch.setattr("tuner.selection.race._LONGEST_SECONDS", 0.0)
        result = tuner.tune(program, threads=1, trials=2, compile_budget="10m", **options)
    said = "\n".join(result.targets["host"].warnings)
    assert re.search(r"--trials ran out before [34] of 5 dispatches had a config", said)
    assert "too little time" in said and "no config beat" not in said and "too noisy" not in said


def test_a_search_goes_on_from_the_guesses_and_an_interrupt_still_exports(tmp_path):
    def interrupt_once(progress):
        if progress.stage == "checking the build" and not interrupts:
            interrupts.append(progress)
            raise KeyboardInterrupt

    program, interrupts = write_chain(tmp_path / "chain.mlir"), []
    with pytest.raises(tuner.Interrupted):
        export(program, progress=interrupt_once)
    assert_multiplies(program, tmp_path / "out/host")
    options = {"compile_flags": [NO_DATA_TILING], "db": tmp_path / "t.db", "out": tmp_path / "out"}
    result = tuner.tune(program, threads=1, trials=3, **options).targets["host"]
    assert sum(result.trials.values()) == 3 and not any("failed" in x for x in result.warnings)
    assert_multiplies(program, tmp_path / "out/host")
