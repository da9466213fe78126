"""An export reads back, works with the stock compiler, and is replaced whole or not at all."""

import json
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from iree.compiler.tools.binaries import find_tool

from results.errors import ResultsError
from results.export import check_writable, manifest, read_export, read_exports, write_export
from tests.support.records import TARGET, WORKLOAD, matmul, tiled, verdict

VERDICT = verdict(replace(matmul(4, 5, 6), scalars=(4, 0.5)), 'a "name"', "--one", "--two=é")
FILES = ["configs.json", "flags.txt", "spec.mlir"]

WRITER = """
import itertools, resource, sys
from pathlib import Path
from results.export import write_export
from tests.support.records import WORKLOAD, matmul, verdict
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
for turn in map(str, itertools.count()):
    write_export(Path(sys.argv[1]), WORKLOAD, verdict(matmul(1, 1, 1), turn, turn), turn)
    print(turn, flush=True)
"""


def names(folder):
    return sorted(each.name for each in folder.iterdir())


def test_an_export_reads_back_after_a_move(tmp_path):
    written = write_export(tmp_path / "out", WORKLOAD, VERDICT, "// é\n")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert read_exports(moved) == [replace(written, folder=moved / "host")]
    assert read_exports(moved / "host") == read_exports(moved)
    assert (names(moved), names(moved / "host")) == (["host"], FILES)


def test_the_printed_command_compiles_with_awkward_paths(tmp_path):
    folder = tmp_path / """it's "a" $folder \\ é"""
    folder.mkdir()
    program = folder / "a program.mlir"
    program.write_text("func.func @main() { return }")
    flags = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu")
    flags += (f"--dump-compilation-phases-to={folder / 'phases'}", "--compile-to=input")
    export = write_export(folder, WORKLOAD, replace(VERDICT, flags=flags), "module {}")
    command = export.command(program).replace(
        "iree-compile", shlex.quote(find_tool("iree-compile")), 1
    )
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert names(folder / "phases")


def test_a_winners_script_is_the_sequence_that_marks_its_signature(tmp_path):
    (choice,) = VERDICT.choices
    sequence = f'mark "{choice.subject.signature}"'
    export = write_export(tmp_path, WORKLOAD, VERDICT, f"  entry\n\n  {sequence}\n\n  matcher")
    assert export.script_of(choice) == sequence
    assert export.script_of(replace(choice, config=tiled(3))) is None


def test_replacing_keeps_the_users_own_files(tmp_path):
    folder = write_export(tmp_path, WORKLOAD, VERDICT, "old").folder
    (folder / "mine").mkdir()
    (folder / "mine" / "spec.mlir").write_text("mine")
    write_export(tmp_path, WORKLOAD, VERDICT, "new")
    assert read_export(folder).spec == "new"
    assert (folder / "mine" / "spec.mlir").read_text() == "mine"


@pytest.mark.parametrize("delay", [0.0, 0.013, 0.037])
def test_a_kill_leaves_one_whole_export(tmp_path, pytestconfig, delay):
    command = [sys.executable, "-c", WRITER, tmp_path, str(2**30)]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        time.sleep(delay)
        writer.kill()
    (export,) = read_exports(tmp_path)
    assert export.verdict.flags == (export.spec,)
    assert (export.folder / "flags.txt").read_text() == f"{export.spec}\n"
    write_export(tmp_path, WORKLOAD, VERDICT, "")
    assert names(tmp_path) == ["host"]


def test_running_out_of_space_leaves_the_old_export(tmp_path, pytestconfig):
    old = write_export(tmp_path, WORKLOAD, VERDICT, "old")
    command = [sys.executable, "-B", "-c", WRITER, tmp_path, "100"]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert "cannot write an export" in run.stderr
    assert (read_exports(tmp_path), names(tmp_path)) == ([old], ["host"])


def test_checking_a_folder_leaves_nothing(tmp_path):
    check_writable(tmp_path / "new" / "deep", ["host"])
    assert names(tmp_path) == []
    (tmp_path / "host").write_text("a file")
    for out in (tmp_path, tmp_path / "host", tmp_path / "host" / "below"):
        with pytest.raises(ResultsError, match="choose another --out"):
            check_writable(out, ["host"])


def test_a_targets_name_is_one_folder(tmp_path):
    workload = replace(WORKLOAD, target=replace(TARGET, name="boards/rv64"))
    with pytest.raises(ResultsError, match="rename it"):
        write_export(tmp_path, workload, VERDICT, "")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:200], "not JSON"),
        (lambda text: "[]", "no format_version"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "newer release"),
        (lambda text: text.replace('"knobs"', '"knob"'), r"dispatches\.0\.knobs"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, spoil, message):
    path = write_export(tmp_path, WORKLOAD, VERDICT, "").folder / "configs.json"
    path.write_text(spoil(path.read_text()))
    with pytest.raises(ResultsError, match=message):
        read_exports(tmp_path)


def test_a_missing_export_or_file_is_refused(tmp_path):
    with pytest.raises(ResultsError, match="holds no export"):
        read_exports(tmp_path / "absent")
    (write_export(tmp_path, WORKLOAD, VERDICT, "").folder / "flags.txt").unlink()
    with pytest.raises(ResultsError, match=r"no flags\.txt"):
        read_exports(tmp_path)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.data(), st.none() | st.integers() | st.text() | st.lists(st.integers() | st.floats()))
def test_any_change_to_a_manifest_is_read_or_refused(data, value):
    document = json.loads(manifest.dump(WORKLOAD, VERDICT))
    entry = document["dispatches"][0]
    part = data.draw(st.sampled_from([document, document["target"], entry, entry["summary"]]))
    part[data.draw(st.sampled_from(list(part)))] = value
    with suppress(ResultsError):
        _, loaded = manifest.load(json.dumps(document), Path("configs.json"))
        assert all(each.subject.summary.named_sizes for each in loaded.choices)
