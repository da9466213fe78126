"""A model's export names its runtime, does without stock IREE, and repeats nothing."""

import json
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import onnx
import pytest

import tuner
from executors.base import Build
from executors.outcome import Status
from tests.support.commands import run_exported
from tests.support.networks import Network
from tuner import cache
from tuner.cli import views
from tuner.errors import InputError
from tuner.frontend import importing, listing
from tuner.job import remembered, rounds
from tuner.selection import race, specs
from tuner.session import Session

WIDTHS = (16, 24, 40, 8, 32, 48)


def write_layers(path, scale=1.0):
    """Has too many distinct layers for each to get a trial."""
    net = Network()
    x = net.input(12, WIDTHS[0])
    for k, n in pairwise(WIDTHS):
        x = net.Relu(net.MatMul(x, np.float32(scale) * net.random(k, n)))
    return net, net.save(path, x)


def export(folder):
    places = {"db": folder / "t.db", "out": folder / "out"}
    return tuner.export(folder / "net.onnx", threads=1, **places).targets["host"]


def assert_computes(folder, net, expected):
    found = run_exported(folder / "out/program.mlirbc", folder / "out/host", net.feed.values())
    np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


def forbid(patch, *steps):
    def repeated(*_, **__):
        pytest.fail("a step was done again")

    for module, name in steps:
        patch.setattr(module, name, repeated)


def keep_up(patch):
    """Whether a model keeps up with its runtime is a matter of speed."""
    patch.setattr(race, "_NEAR_PEER", float("inf"))
    patch.setattr(rounds, "_CHEAP_BUILD_SECONDS", 0.0)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, tuned_builds_win):
    folder = tmp_path_factory.mktemp("layers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.setenv(cache.VARIABLE, "1")
        keep_up(patch)
        net, expected = write_layers(folder / "net.onnx")
        with pytest.MonkeyPatch.context() as once:
            once.setattr(Session, "plain", property(lambda _: pytest.fail("stock IREE was asked")))
            result = export(folder)
        assert_computes(folder, net, expected)
        yield folder, result


@pytest.mark.slow
def test_the_verdict_names_the_runtime_and_the_layers(exported, capsys):
    folder, result = exported
    (call,) = result.calls
    assert result.peer == "onnxruntime" and result.default_seconds is None
    assert result.speedup_over_peer == call.peer_seconds / call.tuned_seconds
    assert all("MatMul" in " ".join(each.layers) for each in result.dispatches)
    manifest = json.loads((folder / "out/host/configs.json").read_text())
    assert manifest["peer_costs"] == [result.peer_seconds]
    page = tuner.report(folder / "report.html", db=folder / "t.db").read_text()
    assert "onnxruntime" in page and "IREE\\u0027s default" not in page

    lost = replace(result, tuned_seconds=0.018, peer_seconds=0.01, dispatches=result.dispatches * 3)
    views.show_result(tuner.TuneResult({"host": lost}, 1.0))
    first, *others = capsys.readouterr().out.splitlines()
    assert first == "host: tuned 18 ms on 1 thread, 1.80x SLOWER than onnxruntime (10 ms)"
    header = next(line for line in others if "share" in line).split()
    assert header == ["dispatch", "calls", "share", "tuned", "roofline", "strategy"]
    assert any(line.startswith("5 more, with") for line in others)


@pytest.mark.slow
def test_a_second_export_and_new_weights_repeat_what_they_must_alone(exported, monkeypatch):
    folder, _ = exported
    forbid(monkeypatch, (specs, "build_spec"), (remembered, "choose_arguments"))
    with monkeypatch.context() as patch:
        forbid(patch, (importing, "import_model"), (remembered, "rewritten"))
        assert export(folder).rewrites
    net, expected = write_layers(folder / "net.onnx", scale=0.5)
    assert not sum(export(folder).trials.values())
    assert_computes(folder, net, expected)


def test_weights_in_another_file_are_part_of_an_imports_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(cache.VARIABLE, "1")
    write_layers(path := tmp_path / "net.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin")
    first, _ = importing.imported(importing.Model(path), False, 60)
    (tmp_path / "w.bin").write_bytes((np.fromfile(tmp_path / "w.bin", np.float32) * 2).tobytes())
    assert importing.imported(importing.Model(path), False, 60)[0].digest != first.digest


def test_the_cache_drops_what_is_damaged_or_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv(cache.VARIABLE, str(2500 / 2**30))
    first, second, third = (cache.CacheEntry("step", number) for number in range(3))
    first.write("a", [b"1" * 1000])
    second.write("b", [b"2" * 1000])
    assert first.read().facts == "a"
    third.write("c", [b"3" * 1000])
    assert second.read() is None and first.read().files[0].read() == b"1" * 1000
    for file in tmp_path.rglob("0"):
        file.write_bytes(b"cut")
    assert first.read() is None
    monkeypatch.setenv(cache.VARIABLE, "much")
    with pytest.raises(InputError, match="number of GiB"):
        third.write("c")


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["listing", "building"])
def test_stock_iree_need_not_succeed(tmp_path, monkeypatch, stage):
    def refuse(session):
        raise InputError("it fails on purpose")

    def build(session, found, flags, spec, timeout):
        pending = usual(session, found, flags, spec, timeout)
        if spec is None:
            monkeypatch.setattr(
                pending.future, "result", lambda: Build(Status.COMPILE_ERROR, "on purpose")
            )
        return pending

    usual = Session.build
    monkeypatch.setattr(race, "_NEAR_PEER", 0.0)
    monkeypatch.setattr(
        Session, *(("plain", property(refuse)) if stage == "listing" else ("build", build))
    )
    net, expected = write_layers(tmp_path / "net.onnx")
    result = export(tmp_path)
    assert result.rewrites and result.peer_seconds and result.speedup is None
    assert any("no baseline" in each and "on purpose" in each for each in result.warnings)
    assert_computes(tmp_path, net, expected)


def test_many_weights_are_listed_as_the_compiler_lists_them(listing_of, tmp_path, monkeypatch):
    write_layers(tmp_path / "net.onnx")
    usual = listing_of(tmp_path / "net.onnx")
    monkeypatch.setattr(listing, "is_large", lambda _: True)
    monkeypatch.setattr(listing, "offloaded", partial(listing.offloaded, least_bytes=0))
    heavy = listing_of(tmp_path / "net.onnx")
    assert usual.sources and not heavy.sources
    assert [(e.names, e.dispatch.signature) for e in heavy.entries] == [
        (e.names, e.dispatch.signature) for e in usual.entries
    ]
    weights = [
        sorted(each.tobytes() for each in found.constants.values()) for found in (heavy, usual)
    ]
    assert weights[0] and set(weights[0]) <= set(weights[1])
