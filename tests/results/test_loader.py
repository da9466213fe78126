"""An export is loaded and called as onnxruntime's session is."""

import json
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import tuner
from tests.support.commands import PLAIN_MATMUL, normal
from tests.support.models import WORDS, write_onnx

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("loader")]

ALONE = """
import sys
sys.modules["tuner"] = sys.modules["iree.compiler"] = None
from out.loader import LoadError, load
try:
    session = load(sys.argv[1], threads=1)
    print(session.folder.name, session.run(None, {"ids": [[1, 2]]})[0].shape)
except LoadError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    places = {"db": folder / "db", "out": folder / "out"}
    targets = ["x86-64-v3", "x86-64-v4"] if platform.machine() == "x86_64" else ["host"]
    tuner.export(
        write_onnx(folder / "m.onnx"),
        calls=["ids=1x4xi64", "ids=1x9xi64"],
        targets=targets,
        threads=1,
        **places,
    )
    return folder


def test_it_has_the_names_the_types_and_the_results_of_onnxruntime_on_any_thread(folder):
    session = tuner.load(folder / "out")
    assert [(each.name, each.type, each.shape) for each in session.get_inputs()] == [
        ("ids", "tensor(int64)", [1, "tokens"])
    ]
    assert [(each.name, each.type) for each in session.get_outputs()] == [
        ("result", "tensor(float)")
    ]
    feeds = [{"ids": np.arange(2 * n)[None, ::2] % WORDS} for n in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda feed: session.run(["result"], feed), feeds))
    peer = onnxruntime.InferenceSession(folder / "m.onnx")
    for feed, results in zip(feeds, found, strict=True):
        np.testing.assert_allclose(results, peer.run(None, feed), atol=1e-4)


def test_the_buffers_of_earlier_sizes_are_not_kept_for_ever(folder):
    session = tuner.load(folder / "out")

    def held_after(lengths):
        for length in lengths:
            session.run(None, {"ids": np.zeros((1, length), np.int64)})
        counts = session._allocator.statistics
        return counts["device_bytes_allocated"] - counts["device_bytes_freed"]

    session._allocator.trim()
    assert 10 * held_after([5000]) > held_after(range(5016, 5400, 16))


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (
            None,
            {"ids": np.zeros((2, 4), np.int64)},
            r"takes the shape \[1, 'tokens'\], not \[2, 4\]",
        ),
        (None, {"ids": np.zeros((1, 4), np.int32)}, "takes int64, not int32"),
        (None, {"tokens": [[1]]}, r"the inputs are \['ids'\], not \['tokens'\]"),
        (["logits"], {"ids": [[1]]}, r"no output 'logits': ask for \['result'\]"),
    ],
)
def test_a_wrong_call_is_told_what_is_right(folder, outputs, feed, message):
    with pytest.raises(ValueError, match=message):
        tuner.load(folder / "out").run(outputs, feed)


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_the_exported_file_alone_takes_the_level_that_an_older_cpu_has(folder):
    def on_haswell(place):
        command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", ALONE, place]
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stdout

    assert on_haswell("out") == "x86-64-v3 (1, 2, 48)\n"
    assert "this CPU lacks avx512" in on_haswell("out/x86-64-v4")


def test_a_program_without_names_takes_its_inputs_in_order(tmp_path):
    (program := tmp_path / "p.mlir").write_text(PLAIN_MATMUL)
    tuner.export(program, threads=1, db=tmp_path / "db", out=tmp_path / "out")
    (tmp_path / "out/host/cpu_check.mlir").unlink(
        missing_ok=True
    )  # As an earlier release's has none.
    inputs = json.loads((tmp_path / "out/host/configs.json").read_text())["program"]["inputs"]
    a, b = normal(*([int(n) for n in text.split("x")[:-1]] for text in inputs))
    np.testing.assert_allclose(tuner.load(tmp_path / "out").run(None, [a, b])[0], a @ b, atol=1e-3)


def test_a_folder_without_an_export_says_so(tmp_path):
    with pytest.raises(tuner.LoadError, match="holds no export"):
        tuner.load(tmp_path)
