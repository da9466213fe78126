"""Targets over SSH, with this machine as the board."""

import getpass
import os
import platform
import shlex
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest
from iree import _runtime_libs

import tuner
from executors.processes.remote import BoardError, run_commands
from executors.runners.ssh import call_once
from tests.support.emulated import matmul
from tests.support.lowering import AVX2, build
from tests.support.tools import TOOLS_ARE_REQUIRED
from tuner.frontend.inputs import distributions_for

SSHD = Path("/usr/sbin/sshd")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not SSHD.exists() and not TOOLS_ARE_REQUIRED, reason="needs sshd"),
]


@dataclass(frozen=True)
class Board:
    address: str
    temporary: Path


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder, temporary = tmp_path_factory.mktemp("sshd"), tmp_path_factory.mktemp("board")
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'key.pub').read_text()}")
    (folder / "config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {key}
        AuthorizedKeysFile {key}.pub
        AuthenticationMethods publickey
        PidFile {folder}/pid
        StrictModes no
        SetEnv PATH={_runtime_libs.__path__[0]}:/usr/bin:/bin TMPDIR={temporary}
    """)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    options = ("IdentitiesOnly=yes", "IdentityAgent=none", f"UserKnownHostsFile={folder}/known")
    ssh = ["ssh", "-F", "none", "-i", str(key), *(f"-o{each}" for each in options)]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen([SSHD, "-D", "-f", folder / "config", "-E", folder / "log"]) as server,
    ):
        patch.setenv("TUNER_SSH", shlex.join(ssh))
        try:
            wait_until((folder / "pid").exists)
            yield Board(f"ssh://{getpass.getuser()}@127.0.0.1:{port}", temporary)
        finally:
            server.terminate()


def tune_on(address, folder):
    (folder / "program.mlir").write_text(matmul("i8", "i32", "?", 9, 8))
    (folder / "targets.toml").write_text(f"""version = 1
        [targets.board]
        triple = "{platform.machine()}"
        cpu = "generic"
        measure = "{address}"
    """)
    return tuner.tune(
        folder / "program.mlir",
        inputs=["6x8xi8", "8x9xi8", "6x9xi32"],
        targets="board",
        targets_file=folder / "targets.toml",
        trials=2,
        compile_flags=["--iree-opt-data-tiling=false"],
        db=folder / "tuning.db",
        out=folder / "tuned",
    ).targets["board"]


def test_a_job_is_checked_and_timed_on_the_board(board, tmp_path):
    result = tune_on(board.address, tmp_path)
    assert result.trials["ok"] == 2
    assert result.measure == board.address
    assert result.tuned_seconds > 0 and result.default_seconds > 0
    assert not list(board.temporary.iterdir())


def test_arguments_arrive_as_they_are(board):
    words = ["two words", "it's", '"$HOME"', "`echo a`; echo b", "{size}", "*", "a\nb"]
    commands = [["false"], ["printf", "%s|", *words], ["cat", "data"]]
    results = run_commands(board.address, {"data": bytes(range(256))}, commands)
    with pytest.raises(BoardError, match="exit status 1"):
        results.stdout(0)
    assert results.stdout(1).decode().split("|") == [*words, ""]
    assert results.stdout(2) == bytes(range(256))


def test_a_lost_connection_ends_the_work_on_the_board(board, tmp_path):
    note = tmp_path / "pid"
    command = ["sh", "-c", 'echo $$ >"$0"; exec sleep 60', str(note)]
    call = f"run_commands({board.address!r}, {{}}, [{command}])"
    script = f"from executors.processes.remote import run_commands; {call}"
    with subprocess.Popen([sys.executable, "-c", script]) as client:
        wait_until(lambda: note.exists() and note.read_text())
        client.kill()
    wait_until(lambda: not psutil.pid_exists(int(note.read_text())))
    wait_until(lambda: not list(board.temporary.iterdir()))


def test_a_board_that_refuses_the_login_is_reported_at_once(board, tmp_path):
    stranger = board.address.replace(f"{getpass.getuser()}@", "no-such-user@")
    with pytest.raises(tuner.InputError, match="Permission denied"):
        tune_on(stranger, tmp_path)


def test_a_password_in_the_address_is_refused_and_not_shown(tmp_path):
    with pytest.raises(tuner.InputError, match="no password") as refusal:
        tune_on("ssh://me:hunter2@127.0.0.1", tmp_path)
    assert "hunter2" not in str(refusal.value)


def test_tensors_of_every_type_travel_both_ways(board):
    elements = ["bf16", "f8E4M3FN", "i4", "i1", "f16", "complex<f32>", "i64"]
    types = ", ".join(f"tensor<2x3x{element}>" for element in elements)
    arguments = ", ".join(f"%a{n}: tensor<2x3x{element}>" for n, element in enumerate(elements))
    names = ", ".join(f"%a{n}" for n in range(len(elements)))
    module = build(f"func.func @main({arguments}) -> ({types}) {{ return {names} : {types} }}")
    inputs = [distributions_for(each)[0].sample((2, 3), each, (0,)) for each in elements]
    results = call_once(replace(AVX2, measure=board.address), module, "main", inputs)
    assert [(x.dtype, x.tobytes()) for x in results] == [(x.dtype, x.tobytes()) for x in inputs]
