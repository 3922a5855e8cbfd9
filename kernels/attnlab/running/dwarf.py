"""From a code address to source lines, inlined calls included, by the DWARF 4 standard.

No symboliser comes with both Linux's and Apple's compilers, and the kernels need no package but
torch and NumPy. So this reads the two tables that it takes: line numbers and inlined subroutines.
"""

import bisect
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from attnlab.building.object_files import c_string

FileLine = tuple[str, int]

_NEWEST_VERSION = 4
_BUCKET_BITS = 9
_BASE_ADDRESS_ENTRY = 2**64 - 1
_COMPILE_UNIT, _INLINED_SUBROUTINE = 0x11, 0x1D
_STMT_LIST, _LOW_PC, _HIGH_PC, _COMP_DIR = 0x10, 0x11, 0x12, 0x1B
_RANGES, _CALL_FILE, _CALL_LINE = 0x55, 0x58, 0x59
_ADDR, _STRING, _STRP = 0x01, 0x08, 0x0E
# By attribute form: the bytes of a number, or of a block's length. None is a LEB128.
_NUMBERS: dict[int, int | None] = {
    **dict.fromkeys((0x0B, 0x0C, 0x11), 1),
    **dict.fromkeys((0x05, 0x12), 2),
    **dict.fromkeys((0x06, _STRP, 0x10, 0x13, 0x17), 4),
    **dict.fromkeys((_ADDR, 0x07, 0x14, 0x20), 8),
    **dict.fromkeys((0x0D, 0x0F, 0x15)),
    0x19: 0,
}
_BLOCKS = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: None, 0x18: None}
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE = range(5)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2


class _Reader:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def number(self, size: int, signed: bool = False) -> int:
        self.at += size
        return int.from_bytes(self.data[self.at - size : self.at], "little", signed=signed)

    def leb128(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def string(self) -> str:
        text = c_string(self.data, self.at)
        self.at = self.data.index(0, self.at) + 1
        return text

    def attribute(self, form: int) -> Any:
        if form == _STRING:
            return self.string()
        size = _NUMBERS[form] if form in _NUMBERS else _BLOCKS[form]
        value = self.leb128() if size is None else self.number(size)
        self.at += value if form in _BLOCKS else 0
        return value


class DebugInfo:
    def __init__(self, sections: Mapping[str, bytes]) -> None:
        self._sections = sections
        self._rows: dict[int, FileLine | None] = {}  # None from the end of a sequence on
        self._inlined: dict[int, list[tuple[range, FileLine]]] = defaultdict(list)
        info = _Reader(sections.get("debug_info", b""))
        while info.at < len(info.data):
            end = info.number(4) + info.at
            if info.number(2) <= _NEWEST_VERSION:  # the system's own start-up code may be newer
                self._read_unit(info, end)
            info.at = end
        self._addresses = sorted(self._rows)

    def lines_at(self, address: int) -> list[FileLine]:
        """The innermost line, and then each call through which it was inlined."""
        before = bisect.bisect_right(self._addresses, address)
        if not before or not (row := self._rows[self._addresses[before - 1]]):
            return []
        nearby = self._inlined.get(address >> _BUCKET_BITS, [])
        return [row, *(call for span, call in reversed(nearby) if address in span)]

    def _abbreviations(self, offset: int) -> dict[int, tuple[int, dict[int, int]]]:
        """By code: the tag, and each attribute's form."""
        reader, table = _Reader(self._sections["debug_abbrev"], offset), {}
        while code := reader.leb128():
            tag, _ = reader.leb128(), reader.number(1)
            table[code] = tag, dict(iter(lambda: (reader.leb128(), reader.leb128()), (0, 0)))
        return table

    def _read_unit(self, info: _Reader, end: int) -> None:
        abbreviations, _ = self._abbreviations(info.number(4)), info.number(1)
        files, base = list[str](), 0
        while info.at < end:
            if not (code := info.leb128()):
                continue
            tag, forms = abbreviations[code]
            entry = {name: info.attribute(form) for name, form in forms.items()}
            if tag == _COMPILE_UNIT and _STMT_LIST in entry:
                folder, base = entry.get(_COMP_DIR, ""), entry.get(_LOW_PC, 0)
                if forms.get(_COMP_DIR) == _STRP:
                    folder = c_string(self._sections["debug_str"], folder)
                files = self._read_line_table(entry[_STMT_LIST], folder)
            elif tag == _INLINED_SUBROUTINE and _CALL_LINE in entry:
                call = files[entry.get(_CALL_FILE, 0)], entry[_CALL_LINE]
                for span in self._spans(entry, forms, base):
                    for bucket in range(
                        span.start >> _BUCKET_BITS, (span.stop >> _BUCKET_BITS) + 1
                    ):
                        self._inlined[bucket].append((span, call))

    def _spans(self, entry: dict[int, Any], forms: dict[int, int], base: int) -> Iterator[range]:
        if _HIGH_PC in entry:
            low, high = entry[_LOW_PC], entry[_HIGH_PC]
            yield range(low, high if forms[_HIGH_PC] == _ADDR else low + high)
        elif _RANGES in entry:
            reader = _Reader(self._sections["debug_ranges"], entry[_RANGES])
            for low, high in iter(lambda: (reader.number(8), reader.number(8)), (0, 0)):
                if low == _BASE_ADDRESS_ENTRY:
                    base = high
                else:
                    yield range(base + low, base + high)

    def _read_line_table(self, offset: int, folder: str) -> list[str]:
        """Runs the line number program, and returns its files by number."""
        reader = _Reader(self._sections["debug_line"], offset)
        end = reader.number(4) + reader.at
        version, program = reader.number(2), reader.number(4) + reader.at
        if version > _NEWEST_VERSION:
            raise ValueError(f"the line table is of DWARF {version}")
        instruction_bytes = reader.number(1)
        reader.at += 2 if version >= 4 else 1
        line_base, line_range, opcode_base = (
            reader.number(1, True),
            reader.number(1),
            reader.number(1),
        )
        operand_counts = [0, *(reader.number(1) for _ in range(opcode_base - 1))]
        folders, files = ["", *iter(reader.string, "")], [""]
        for name in iter(reader.string, ""):
            files.append(os.path.join(folder, folders[reader.leb128()], name))
            reader.leb128(), reader.leb128()

        reader.at = program
        address, file, line, rows = 0, 1, 1, dict[int, FileLine]()
        while reader.at < end:
            opcode = reader.data[reader.at]
            reader.at += 1
            if opcode >= opcode_base:
                steps, lines = divmod(opcode - opcode_base, line_range)
                address, line = address + steps * instruction_bytes, line + line_base + lines
                rows[address] = files[file], line
            elif opcode == _COPY:
                rows[address] = files[file], line
            elif opcode == _ADVANCE_PC:
                address += reader.leb128() * instruction_bytes
            elif opcode == _CONST_ADD_PC:
                address += (255 - opcode_base) // line_range * instruction_bytes
            elif opcode == _FIXED_ADVANCE_PC:
                address += reader.number(2)
            elif opcode == _ADVANCE_LINE:
                line += reader.leb128(signed=True)
            elif opcode == _SET_FILE:
                file = reader.leb128()
            elif opcode == _EXTENDED:
                after, extended = reader.leb128() + reader.at, reader.number(1)
                if extended == _SET_ADDRESS:
                    address = reader.number(8)
                elif extended == _END_SEQUENCE:
                    rows.pop(address, None)
                    if 0 not in rows:  # that is where the linker leaves code that it has dropped
                        self._rows |= rows
                        self._rows.setdefault(address, None)
                    address, file, line, rows = 0, 1, 1, {}
                reader.at = after
            else:
                for _ in range(operand_counts[opcode]):
                    reader.leb128()
        return files
