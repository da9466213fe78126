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
from iree.compiler import compile_str
from iree.compiler.tools.binaries import find_tool

from results.errors import ResultsError
from results.export import (
    check_writable,
    manifest,
    read_export,
    read_exports,
    stale_folders,
    write_export,
)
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
    assert (names(moved), names(moved / "host")) == (["host", "loader.py"], FILES)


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
    assert names(tmp_path) == ["host", "loader.py"]


def test_running_out_of_space_leaves_the_old_export(tmp_path, pytestconfig):
    old = write_export(tmp_path, WORKLOAD, VERDICT, "old")
    command = [sys.executable, "-B", "-c", WRITER, tmp_path, "100"]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert "cannot write an export" in run.stderr
    assert (read_exports(tmp_path), names(tmp_path)) == ([old], ["host", "loader.py"])


def export_model(out, version, target="host"):
    """Exports a program, a spec and a module that each say which version they are of."""
    (file := out.with_name("source")).write_text(version)
    workload = replace(WORKLOAD, target=replace(TARGET, name=target))
    return write_export(out, workload, VERDICT, version, module=file, program=file)


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_text() for each in files}


def versions(out):
    files = ("program.mlirbc", "host/spec.mlir", "host/module.vmfb")
    return {(out / name).read_text() for name in files}


def test_the_program_and_the_folder_agree_at_every_step(tmp_path):
    out, seen = tmp_path / "out", []
    export_model(out, "old")
    sys.setprofile(lambda _, event, __: event == "c_return" and seen.append(versions(out)))
    try:
        export_model(out, "new")
    finally:
        sys.setprofile(None)
    assert (seen[0], seen[-1]) == ({"old"}, {"new"}) and all(len(each) == 1 for each in seen)
    assert (
        names(out) == ["host", "loader.py", "program.mlirbc"]
        and not (out / "program.mlirbc").is_symlink()
    )
    assert names(out / "host") == sorted([*FILES, "module.vmfb"])


@pytest.mark.parametrize("missing", ["module", "program"])
def test_a_failed_export_changes_nothing(tmp_path, missing):
    out = tmp_path / "out"
    for target in ("host", "board"):
        export_model(out, "old", target)
    before = contents(out)
    files = {"module": tmp_path / "source", "program": tmp_path / "source", missing: out / "absent"}
    with pytest.raises(ResultsError, match="cannot write an export"):
        write_export(out, WORKLOAD, VERDICT, "new", **files)
    assert contents(out) == before


def test_a_changed_program_sets_other_targets_aside_until_they_are_exported(tmp_path):
    out, board = tmp_path / "out", tmp_path / "out" / "board"
    assert [export_model(out, "old", target).stale for target in ("board", "host")] == [(), ()]
    before = contents(board)
    (board / "mine").write_text("mine")
    assert list(export_model(out, "new").stale) == stale_folders(out) == [board]
    assert names(board) == ["mine", "stale-export"]
    assert contents(board / "stale-export") == {**before, "program.mlirbc": "old"}
    assert [each.folder.name for each in read_exports(out)] == ["host"]
    with pytest.raises(ResultsError, match="earlier program"):
        read_exports(board)
    assert export_model(out, "new", "board").stale == ()
    assert names(board) == sorted([*FILES, "mine", "module.vmfb"])


def test_an_edited_file_sets_other_targets_aside_and_another_file_does_not(tmp_path):
    board = write_export(tmp_path, replace(WORKLOAD, target=replace(TARGET, name="b")), VERDICT, "")
    for name, stale in (("other.mlir", ()), (WORKLOAD.name, (board.folder,))):
        workload = replace(WORKLOAD, name=name, digest="new")
        assert write_export(tmp_path, workload, VERDICT, "").stale == stale


def test_an_export_without_a_module_leaves_no_earlier_one(tmp_path):
    export_model(tmp_path / "out", "old")
    assert names(write_export(tmp_path / "out", WORKLOAD, VERDICT, "new").folder) == FILES


def test_a_guess_says_so(tmp_path):
    guessed = replace(VERDICT, choices=(replace(VERDICT.choices[0], guessed=True),))
    folder = write_export(tmp_path, WORKLOAD, guessed, "").folder
    assert json.loads((folder / "configs.json").read_text())["dispatches"][0]["origin"] == "guessed"
    assert read_export(folder).verdict == guessed


@pytest.mark.parametrize("threads", [1, 2])
def test_the_printed_command_runs_the_module(tmp_path, threads):
    source = (
        "func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> { return %x: tensor<2x3xf32> }"
    )
    module = tmp_path / "built"
    module.write_bytes(compile_str(source, target_backends=["vmvx"]))
    workload = replace(WORKLOAD, target=replace(TARGET, threads=threads))
    export = write_export(tmp_path / "it's here", workload, VERDICT, "", module=module)
    tool = shlex.quote(str(Path(sys.executable).with_name("iree-run-module")))
    for inputs, row in (((), "[0 0 0]"), (["2x3xf32=1 2 3 4 5 6"], "[4 5 6]")):
        command = export.run_command(inputs).replace("iree-run-module", tool, 1)
        assert row in subprocess.check_output(command, shell=True, text=True)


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
