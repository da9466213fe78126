"""A job with ``--max-error`` holds its bound, says what it traded, and lends that to no other."""

import json

import numpy as np
import onnxruntime
import pytest

import tuner
from tests.support.approximated import samples, write_block
from tests.support.commands import PLAIN_MATMUL
from tests.support.networks import Network
from tuner.cli import views
from tuner.job import precision
from tuner.job.drafts import Profile, Profiler


def export(folder, program="net.onnx", **options):
    places = {"db": folder / "t.db", "out": folder / "out", "threads": 1}
    return tuner.export(folder / program, **places, **options)


def unseen_error(folder):
    ours, theirs = tuner.load(folder / "out"), onnxruntime.InferenceSession(folder / "net.onnx")
    pairs = ((ours.run(None, x)[0], theirs.run(None, x)[0]) for x in samples(20, seed=2))
    return max(np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in pairs)


@pytest.fixture(scope="module")
def bounded(tmp_path_factory, tuned_builds_win):
    """Whether a narrower layer gains is a matter of speed, so here each does."""
    write_block(folder := tmp_path_factory.mktemp("bounded"))
    profile = Profiler.profile

    def faster(profiler, draft):
        own = profile(profiler, draft)
        narrow = sum(x.rule == "precision" and x.option != "f32" for x in own.choices)
        return Profile(tuple((at, cost / (9 + narrow)) for at, cost in own.calls), own.choices)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Profiler, "profile", faster)
        yield folder, export(folder, data=folder / "samples", max_error="2%")


@pytest.mark.slow
def test_the_bound_holds_on_unseen_samples_and_is_never_silent(bounded, capsys):
    folder, result = bounded
    traded = result.targets["host"].precision
    assert 1e-4 < unseen_error(folder) <= 0.02 and 1e-4 < traded.error <= 0.02
    assert (traded.samples, traded.judging_samples) == (12, 3)
    stated = json.loads((folder / "out/host/configs.json").read_text())["precision"]
    assert stated["error"] == traded.error and len(stated["layers"]) >= 6
    assert all(each["layers"] and each["option"] in each["options"] for each in stated["layers"])
    views.show_result(result)
    assert "NOT EXACT" in capsys.readouterr().out
    page = tuner.report(folder / "report.html", db=folder / "t.db").read_text()
    assert "NOT EXACT" in page and "Time against error" in page
    assert tuner.verify(folder / "net.onnx", folder / "out").ok


@pytest.mark.slow
def test_a_bound_that_nothing_meets_gives_the_exact_export_with_no_new_search(bounded, monkeypatch):
    monkeypatch.setattr(precision._Search, "run", lambda *_, **__: pytest.fail("it searched"))
    folder = bounded[0]
    result = export(folder, data=folder / "samples", max_error=1e-5).targets["host"]
    assert not result.precision.layers and any("is exact" in x for x in result.warnings)
    assert unseen_error(folder) < 1e-5


@pytest.mark.slow
def test_a_job_without_the_flag_stays_exact(bounded):
    assert export(bounded[0]).targets["host"].precision is None
    assert unseen_error(bounded[0]) < 1e-5


@pytest.mark.slow
def test_outputs_that_are_no_floats_need_a_metric(tmp_path, tuned_builds_win):
    net = Network()
    scores = net.MatMul(net.input(64, 128), net.random(128, 96))
    net.save(tmp_path / "net.onnx", net.ArgMax(scores, axis=1))
    with pytest.raises(tuner.InputError, match=r"no float.*metric="):
        export(tmp_path, data=samples(4), max_error=0.02)

    def changed(ours, theirs):
        return np.mean(np.array(ours) != np.array(theirs))

    result = export(tmp_path, data=iter(samples(8)), max_error=0.1, metric=changed)
    assert result.targets["host"].precision.error <= 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "needs real inputs.*--data"),
        ({"max_error": None}, "serve only --max-error"),
        ({"max_error": 2}, "write 0.02 or 2%"),
        ({"max_error": "nan"}, "write 0.02 or 2%"),
        ({"data": samples(3)}, "has 3 samples: give from 4"),
        ({"data": [np.zeros(3)] * 4}, "sample 0 of data= is no dictionary"),
        ({"data": "no such folder"}, "name a folder of .npz files"),
        ({"strict_fp": True}, "--strict-fp does not go with"),
        ({"program": "plain.mlir"}, "against a model's runtime"),
    ],
)
def test_bad_usage_gets_one_message_before_any_work(tmp_path, options, message):
    write_block(tmp_path)
    (tmp_path / "plain.mlir").write_text(PLAIN_MATMUL)
    with pytest.raises(tuner.InputError, match=message):
        export(tmp_path, **{"data": tmp_path / "samples", "max_error": 0.02, **options})
    assert not (tmp_path / "t.db").exists()
