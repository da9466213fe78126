"""Runs commands on a board, in a temporary folder that goes there and comes back as an archive."""

import contextlib
import io
import os
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

VARIABLE = "TUNER_SSH"

_OPTIONS = ("-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=10")

# The connection's stdin stays open, so that the board can tell when the tuner has given up.
_SCRIPT = """
folder=$(mktemp -d) && cd "$folder" || exit 1
trap 'cd /; rm -rf "$folder"' EXIT
trap 'exit 1' HUP PIPE TERM
head -c {size} | tar xf - && mkdir out || exit 1
exec 3<&0
(cat <&3; kill 0) >/dev/null 2>&1 &
watchdog=$!
{commands}
tar cf - out
kill $watchdog
"""


class BoardError(Exception):
    """The board cannot be reached, or a tool failed on it. The message is one line."""


@dataclass(frozen=True)
class CommandResults:
    """What some commands left in the folder ``out``, by path."""

    files: Mapping[str, bytes]

    def stdout(self, position: int) -> bytes:
        """Gives what one of the commands printed, or raises ``BoardError`` if it failed."""
        if status := int(self.files[f"out/{position}.status"]):
            lines = self.files[f"out/{position}.stderr"].decode(errors="replace").strip()
            cause = lines.partition("\n")[0][:300] or f"exit status {status}"
            raise BoardError(f"it failed on the board: {cause}")
        return self.files[f"out/{position}.stdout"]


def run_commands(
    board: str, files: Mapping[str, bytes], commands: Sequence[Sequence[str]]
) -> CommandResults:
    """Runs commands in turn beside copies of some files, whether or not the earlier ones fail."""
    archive = _pack(files)
    lines = (
        f"{shlex.join(each)} </dev/null >out/{n}.stdout 2>out/{n}.stderr; echo $? >out/{n}.status"
        for n, each in enumerate(commands)
    )
    script = _SCRIPT.format(size=len(archive), commands="\n".join(lines))
    return CommandResults(_unpack(_connect(board, shlex.join(["sh", "-c", script]), archive)))


def _connect(board: str, command: str, stdin: bytes) -> bytes:
    ssh = shlex.split(os.environ.get(VARIABLE) or "ssh")
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                [*ssh, *_OPTIONS, "--", board, command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        except OSError:
            raise BoardError(f"{ssh[0]} does not start: install openssh-client") from None
        with contextlib.suppress(BrokenPipeError), process:
            assert process.stdin and process.stdout
            process.stdin.write(stdin)
            process.stdin.flush()
            output = process.stdout.read()
            if process.wait() == 0:
                return output
        log.seek(0)
        cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise BoardError(f"{board} does not take commands: {cause}")


def _pack(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in {"empty": b"", **files}.items():  # Some tars refuse an empty archive.
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def _unpack(packed: bytes) -> dict[str, bytes]:
    """Reads the files into memory: nothing that a board sends is written to disk."""
    try:
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            members = ((each.name, each.isfile() and archive.extractfile(each)) for each in archive)
            return {name: file.read() for name, file in members if file}
    except tarfile.TarError:
        raise BoardError("the board's answer is garbled: its login must print nothing") from None
