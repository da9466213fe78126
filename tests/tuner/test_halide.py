"""Halide generators through the command, with the real compiler and the real emulator."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from tests.support.commands import PLAIN_MATMUL, run_tuner, tuner_json
from tests.support.emulated import needs_emulator

pytestmark = pytest.mark.slow

BLUR = (Path(__file__).parents[2] / "examples" / "halide" / "blur.py").read_text()
HVX = "hexagon-hvx128"

AS_A_USER = """
import sys
import halide as hl
import numpy as np
sys.path.insert(0, "tuned/host")
from schedule import schedule
from blur import Blur

class Scheduled(Blur):
    def generate(self):
        super().generate()
        schedule(self)

with hl.GeneratorContext(hl.get_host_target()):
    plain, scheduled = Blur().compile_to_callable(), Scheduled().compile_to_callable()
for shape in (20, 256), (35, 512), (21, 259), (1, 1):
    image = np.random.default_rng(0).integers(0, 65536, np.add(shape, 4), np.uint16)
    expected, got = np.zeros(shape, np.uint16), np.zeros(shape, np.uint16)
    plain(image, expected)
    try:
        scheduled(image, got)
        print("right" if (got == expected).all() else "wrong")
    except hl.HalideError:
        print("refused")
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("halide")
    (folder / "blur.py").write_bytes(b"\xef\xbb\xbf" + BLUR.replace("\n", "\r\n").encode())
    targets = ("--target=host", f"--target={HVX}")
    options = ("--input=24x260xu16", "--threads=1", "--trials=4", "--compile-timeout=30")
    return folder, tuner_json(folder, "tune", "blur.py", *targets, *options)["targets"]


@needs_emulator
def test_a_pipeline_is_tuned_for_the_host_and_for_hvx(tuned):
    folder, results = tuned
    for name, result in results.items():
        assert result["trials"]["ok"] + result["trials"]["duplicate"] == 4
        assert result["files"] == [f"tuned/{name}/schedule.py"]
        assert result["dispatches"][0]["description"] == "blur 20x256 i16"
    counted = results[HVX]
    assert (counted["measure"], counted["tuned_seconds"]) == ("packets", None)
    assert 20 * 256 // 64 < counted["tuned_instructions"] < counted["default_instructions"]
    assert "hexagon-32-noos-hvx_128" in (folder / counted["files"][0]).read_text()


@needs_emulator
def test_stock_halide_applies_the_export(tuned):
    command = [sys.executable, "-c", AS_A_USER]
    ended = subprocess.run(command, cwd=tuned[0], capture_output=True, text=True, check=True)
    outcomes, text = ended.stdout.split(), (tuned[0] / "tuned/host/schedule.py").read_text()
    assert outcomes[:2] == ["right", "right"] and "wrong" not in outcomes
    assert "apply_autoscheduler" in text or ("refused" in outcomes) == ("add_requirement" in text)


@needs_emulator
def test_a_query_answers_by_name_and_by_file(tuned):
    folder, results = tuned
    answer = tuner_json(folder, "query", "blur", "20x256", f"--target={HVX}")
    assert (answer["match"], answer["cost"]) == ("exact", results[HVX]["tuned_instructions"])
    options = {"threads": 1, "db": folder / "tuning.db"}
    assert tuner.query("blur", "24x260", "u16", **options).match == "exact"
    found = tuner.query_program(folder / "blur.py", inputs=["5x7xu16"], **options)
    assert found.main.match == "nearest" and found.main.config != found.main.trial.config
    assert "def schedule(generator):" in found.spec()


@needs_emulator
def test_an_export_applies_until_the_algorithm_changes(tuned, tmp_path):
    export, file = tuned[0] / "tuned" / "host", tmp_path / "blur.py"
    file.write_text(BLUR + "hl.alias(other={})(Blur)\n")
    assert tuner.verify(file, export).ok
    file.write_text(BLUR.replace("total + 8", "total + 7"))
    assert not tuner.verify(file, export).ok


@needs_emulator
def test_a_generator_that_uses_its_export_keeps_it(tuned, tmp_path):
    shutil.copytree(tuned[0], tmp_path, dirs_exist_ok=True)
    call = (
        "        if not self.using_autoscheduler():\n            schedule(self)\n\n\ndef weighted"
    )
    text = BLUR.replace("\n\ndef weighted", call) + "from tuned.host.schedule import schedule\n"
    (tmp_path / "blur.py").write_text(text)
    result = tuner_json(tmp_path, "export", "blur.py", "--input=24x260xu16", "--threads=1")
    assert result["targets"]["host"]["dispatches"][0]["default_status"] in ("ok", "duplicate")
    assert "def schedule(generator):" in (tmp_path / "tuned/host/schedule.py").read_text()


def test_no_compile_outlasts_the_timeout(tmp_path):
    slow = "        import time\n        if self.using_autoscheduler() and 'reading' not in "
    slow += "str(__import__('traceback').extract_stack()):\n            time.sleep(600)\n"
    (tmp_path / "blur.py").write_text(BLUR.replace("        x, y = hl", slow + "        x, y = hl"))
    options = ("--input=8x40xu16", "--threads=1", "--trials=1", "--compile-timeout=1")
    ended = run_tuner(tmp_path, "tune", "blur.py", *options)
    assert ended.returncode == 1 and "the compiler was stopped after 1 s" in ended.stderr


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("import halide\n", {}, "defines no generator"),
        ("x = (\n", {}, r"blur\.py:1: SyntaxError"),
        (BLUR.replace("rows[x, y] =", "rows[x] ="), {}, r"blur\.py:\d+: HalideError"),
        (BLUR + "hl.generator(name='other')(Blur)\n", {}, "blur, other: name one with --function"),
        (BLUR, {"only": ["rows"]}, "only for programs that IREE compiles"),
        (BLUR, {"inputs": []}, r"blur takes image \(\?x\?xi16\): give an --input"),
        (BLUR, {"inputs": ["8x8xf32"]}, "takes .* there, not 8x8xf32"),
        (BLUR, {"inputs": ["8x8xu16", "8x8xu16"]}, "does not run on these inputs"),
        (BLUR, {"targets": ["rv64"]}, "use host or hexagon-hvx128"),
        (BLUR, {"compile_flags": ["radius=2"]}, "sets no parameter of .*: it has none"),
    ],
    ids=range(10),
)
def test_bad_input_gets_one_message(tmp_path, text, options, message):
    (tmp_path / "blur.py").write_text(text)
    places = {"db": tmp_path / "tuning.db", "out": tmp_path / "tuned"}
    with pytest.raises(tuner.InputError, match=message):
        tuner.tune(tmp_path / "blur.py", **{"inputs": ["8x8xu16"], **places, **options})
    assert not any(each.exists() for each in places.values())


def test_without_the_extra_a_generator_gets_the_install_command(tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "halide" else find(n))
    with pytest.raises(tuner.InputError, match=r"pip install .*\[halide\]"):
        tuner.tune(tmp_path / "blur.py", db=tmp_path / "tuning.db", out=tmp_path)


def test_iree_is_refused_hexagon(tmp_path):
    (tmp_path / "plain.mlir").write_text(PLAIN_MATMUL)
    ended = run_tuner(tmp_path, "tune", "plain.mlir", f"--target={HVX}")
    assert ended.returncode == 2 and "IREE has no back end" in ended.stderr
