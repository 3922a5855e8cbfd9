"""Makes emulated code count its own floating-point arithmetic.

The compiler starts each basic block with a call. Here, in the assembly, that call is pointed at a
hook whose name says how many FLOPs the block holds. Unoptimised code has one instruction for each
operation in the source, so the count is the source's.
"""

import re

_HOOK = "__sanitizer_cov_trace_pc"
_MOST = 0xFF
# On Arm, g++ names the hook on two lines.
_CALL = re.compile(rf"^((?:\tadrp\t.*{_HOOK}.*\n)?\t\w.*{_HOOK}.*\n)", re.MULTILINE)
_ONE = re.compile(r"^\t(?:v?(?:add|sub|mul|div)s[sd]|f(?:add|sub|n?mul|div))\t", re.MULTILINE)
_TWO = re.compile(
    r"^\t(?:vfn?m(?:add|sub)\d+s[sd]\t|fn?m(?:add|sub)\t|(?:callq?|movq|bl|adrp)\t.*\b_?fmaf?\b)",
    re.MULTILINE,
)


def with_flop_hooks(assembly: str) -> str:
    start, *parts = _CALL.split(assembly)
    pieces = [start]
    for call, block in zip(parts[::2], parts[1::2], strict=True):
        body = block.partition(".cfi_endproc")[0]
        flops = min(len(_ONE.findall(body)) + 2 * len(_TWO.findall(body)), _MOST)
        pieces += [call.replace(_HOOK, f"attnlab_cuda_flops_{flops:02x}") if flops else call, block]
    return "".join(pieces)
