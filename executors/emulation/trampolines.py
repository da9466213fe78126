"""Steers RISC-V code around a bug that aborts QEMU 7.

It cannot translate a vector conversion with a fixed rounding mode, such as ``vfcvt.rtz.x.f.v``,
unless the block's last float instruction used the dynamic mode. So each such conversion becomes a
jump to a trampoline that has one in front. These lie before the library, where nothing is counted,
and the jump counts in place of the conversion.
"""

import struct
from collections.abc import Iterator

_CONVERSION_MASK, _CONVERSION = 0xFC00_707F, 0x4800_1057
_FIXED_ROUNDING = (0b00110, 0b00111, 0b01110, 0b01111, 0b10101, 0b10110, 0b10111)
_DYNAMIC_NO_OP = 0xC000_7053  # fcvt.w.s zero, ft0, dyn
_JUMP = 0x6F
_REACH = 1 << 20
_TRAMPOLINE = struct.Struct("<3I4x")


def divert(library: bytearray, code: range, room: int) -> bytes:
    """Rewrites a library in place, and gives at most ``room`` bytes to put right before it."""
    trampolines: list[bytes] = []
    for place, word in _conversions(library, code):
        start = -_TRAMPOLINE.size * (len(trampolines) + 1)
        if -start > room or place - start >= _REACH:
            break
        struct.pack_into("<I", library, place, _jump(start - place))
        trampolines.append(_TRAMPOLINE.pack(_DYNAMIC_NO_OP, word, _jump(place + 4 - (start + 8))))
    return b"".join(reversed(trampolines))


def _conversions(library: bytearray, code: range) -> Iterator[tuple[int, int]]:
    place = code.start
    while place < code.stop:
        if library[place] & 3 != 3:  # A compressed instruction.
            place += 2
            continue
        word = int.from_bytes(library[place : place + 4], "little")
        if word & _CONVERSION_MASK == _CONVERSION and word >> 15 & 31 in _FIXED_ROUNDING:
            yield place, word
        place += 4


def _jump(distance: int) -> int:
    """Encodes ``j``, which scatters the bits of its distance."""
    sign, low, middle = distance >> 20 & 1, distance >> 1 & 0x3FF, distance >> 11 & 1
    return sign << 31 | low << 21 | middle << 20 | distance & 0xFF000 | _JUMP
