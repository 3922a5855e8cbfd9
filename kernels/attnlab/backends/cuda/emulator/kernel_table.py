"""Tells the runtime of each kernel before it runs: its launch bounds and its shared variables.

A kernel's static shared memory is every __shared__ variable that its code can reach, whether or
not this launch gets there. Unoptimised assembly shows that: it names each callee and variable.
"""

import re

_PLACEHOLDER = 0x5CA1AB1E5CA1AB1E
# Goes at the end of each translation unit. `with_kernel_table` fills it in.
DECLARATION = f"""
static const void* attnlab_kernel_table[] = {{(const void*){_PLACEHOLDER}}};
static const bool attnlab_has_kernels = (attnlab_cuda_register_kernels(attnlab_kernel_table), true);
"""

_TABLE = re.compile(rf"^\t\.(?:quad|xword)\t{_PLACEHOLDER}\b.*", re.MULTILINE)
# Local labels start with .L in ELF. In Mach-O they start with L or l, and all others with _.
_LABELS = {
    False: re.compile(r"^([A-Za-z_$][\w$.]*):", re.M),
    True: re.compile(r"^(_[\w$.]*):", re.M),
}
_ALIAS = re.compile(r"^\t\.set\t([\w$]+), ?([\w$]+)", re.MULTILINE)
_END_OF_DATA = re.compile(
    r"^\t\.(?:section|text|data|bss|globl|weak\w*|hidden|type|local)\b", re.MULTILINE
)
_SYMBOL = re.compile(r"[A-Za-z_][\w$.]*")
_IN_A_KERNEL = "attnlab_cuda_this_kernel"
_FACTS, _SHARED = (re.compile(rf"_?_ZN12attnlab_cudaL?{name}I") for name in ("5facts", "6shared"))


def _definitions(assembly: str, is_apple: bool) -> dict[str, str]:
    _, *parts = _LABELS[is_apple].split(assembly)
    bodies = dict(_ALIAS.findall(assembly))
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        code, end, _ = text.partition(".cfi_endproc")
        bodies[name] = code if end else _END_OF_DATA.split(text, maxsplit=1)[0]
    return bodies


def with_kernel_table(assembly: str, is_apple: bool) -> str:
    """runtime/api_launch.cpp reads the table."""
    bodies = _definitions(assembly, is_apple)
    kernels = [name for name, body in bodies.items() if _IN_A_KERNEL in body]
    names: dict[str, set[str]] = {}
    rows = []
    for kernel in kernels:
        reached, waiting = {kernel}, [kernel]
        while waiting:
            if (symbol := waiting.pop()) not in names:
                names[symbol] = set(_SYMBOL.findall(bodies.get(symbol, ""))).difference(kernels)
            waiting += names[symbol] - reached
            reached |= names[symbol]
        words = [
            kernel,
            next(filter(_FACTS.match, names[kernel])),
            *sorted(filter(_SHARED.match, reached)),
            "0",
        ]
        rows += [
            *(f"\t.quad\t{word}" for word in words),
            f'\t.asciz\t"{kernel[is_apple:]}"',
            "\t.p2align\t3",
        ]
    return _TABLE.sub(lambda _: "\n".join([*rows, "\t.quad\t0"]), assembly)
