"""The sections and symbols of a 64-bit ELF or Mach-O file."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_ELF_MAGIC, _MACH_O_MAGIC = b"\x7fELF", b"\xcf\xfa\xed\xfe"
_SHT_SYMTAB, _SHT_NOBITS, _SHF_COMPRESSED, _PT_LOAD = 2, 8, 0x800, 1
_LC_SYMTAB, _LC_SEGMENT_64, _N_EXT, _N_TYPE, _N_STAB = 0x2, 0x19, 0x01, 0x0E, 0xE0


@dataclass
class ObjectFile:
    """Names are as C and ELF spell them, in either format."""

    base: int = 0  # the address at which the linker placed the start of the file
    debug_sections: dict[str, bytes] = field(default_factory=dict)  # such as "debug_line"
    defined: set[str] = field(default_factory=set)  # global symbols
    undefined: set[str] = field(default_factory=set)


def read_object_file(path: Path) -> ObjectFile:
    data = path.read_bytes()
    if not data.startswith((_ELF_MAGIC, _MACH_O_MAGIC)):
        raise ValueError(f"{path} is neither ELF nor 64-bit Mach-O")
    return _elf(data) if data.startswith(_ELF_MAGIC) else _mach_o(data)


def c_string(data: bytes, offset: int) -> str:
    return data[offset : data.index(0, offset)].decode(errors="surrogateescape")


def _records(layout: str, data: bytes, offset: int, count: int) -> Iterator[tuple]:
    return struct.iter_unpack(layout, data[offset : offset + count * struct.calcsize(layout)])


def _elf(data: bytes) -> ObjectFile:
    segments_at, sections_at = struct.unpack_from("<QQ", data, 0x20)
    segment_count, _, section_count, names_index = struct.unpack_from("<4H", data, 0x38)
    segments = _records("<I12xQ32x", data, segments_at, segment_count)
    found = ObjectFile(min((address for kind, address in segments if kind == _PT_LOAD), default=0))
    sections = list(_records("<IIQ8xQQI20x", data, sections_at, section_count))
    offsets = [section[3] for section in sections]
    for name_at, kind, flags, offset, size, link in sections:
        name = c_string(data, offsets[names_index] + name_at)
        if name.startswith(".debug_") and kind != _SHT_NOBITS:
            body = data[offset : offset + size]
            is_compressed = flags & _SHF_COMPRESSED
            found.debug_sections[name[1:]] = zlib.decompress(body[24:]) if is_compressed else body
        elif kind == _SHT_SYMTAB:
            for symbol_at, info, section in _records("<IBxH16x", data, offset, size // 24):
                if info >> 4:  # its binding is not local
                    symbol = c_string(data, offsets[link] + symbol_at).partition("@")[0]
                    (found.defined if section else found.undefined).add(symbol)
    return found


def _mach_o(data: bytes) -> ObjectFile:
    found, at = ObjectFile(), 32
    for _ in range(struct.unpack_from("<I", data, 16)[0]):
        command, size = struct.unpack_from("<II", data, at)
        if command == _LC_SEGMENT_64:
            segment, address, count = struct.unpack_from("<16sQ32xI", data, at + 8)
            if segment.rstrip(b"\0") == b"__TEXT":
                found.base = address
            for padded, length, offset in _records("<16s24xQI28x", data, at + 72, count):
                if (name := padded.rstrip(b"\0").decode()).startswith("__debug_"):
                    found.debug_sections[name[2:]] = data[offset : offset + length]
        elif command == _LC_SYMTAB:
            symbols_at, count, names_at = struct.unpack_from("<3I", data, at + 8)
            for symbol_at, kind in _records("<IB11x", data, symbols_at, count):
                if kind & _N_EXT and not kind & _N_STAB:
                    # C's fopen is _fopen, or _fopen$DARWIN_EXTSN.
                    symbol = c_string(data, names_at + symbol_at).removeprefix("_")
                    symbols = found.defined if kind & _N_TYPE else found.undefined
                    symbols.add(symbol.partition("$")[0])
        at += size
    return found
