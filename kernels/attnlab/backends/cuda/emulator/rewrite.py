"""Turns CUDA's own syntax into C++ over include/emulated/language.h, keeping every line number."""

import re
from collections.abc import Iterable, Iterator

from attnlab.backends.cuda.emulator import contraction, inlining
from attnlab.backends.cuda.emulator.inline_asm import ASM_WORDS, read_asm
from attnlab.backends.cuda.emulator.outline import ATTRIBUTES, SPACES, Function, Outline
from attnlab.backends.cuda.emulator.ptx.statement import translated
from attnlab.backends.cuda.emulator.tokens import Token, Tokens

Edit = tuple[int, int, str]  # a span of the text, and what replaces it

_NAMESPACE = "::attnlab_cuda::"
_ALIGNED_AS_A_KERNEL = f"__attribute__((aligned({_NAMESPACE}kKernelAlignment)))"
_LAUNCHES_BY_ADDRESS = frozenset(("cudaLaunchKernel", "cudaLaunchCooperativeKernel"))
_ATOMIC = re.compile("atomic(Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)(_block|_system)?")
_ONLY_FOR_NVCC = re.compile(r"\s*#\s*pragma\s+(unroll|nounroll|nv_\w+)")


def rewritten(
    outline: Outline,
    on_host: Outline | None = None,
    *,
    preamble: str = "",
    fuses: bool = False,
    inlined: Iterable[int] = (),
) -> str:
    """`on_host` is the same source without __CUDA_ARCH__, if it has any use for that."""
    tokens = outline.tokens
    edits = [_before(first, preamble) for first in tokens.all[:1]] + _edits(outline)
    if fuses:
        bodies = (function.body for function in outline.functions if function.on_device)
        stars = contraction.fusable_stars(tokens, bodies)
        edits += [_replace(tokens.all[at], contraction.MARK) for at in stars]
    edits += [_after(tokens.all[at], inlining.ATTRIBUTE) for at in inlined]
    if on_host:
        edits += _host_bodies(outline, on_host)
    return _applied(outline.tokens.text, edits)


def _edits(outline: Outline) -> list[Edit]:
    tokens = outline.tokens
    edits = [_replace(pragma, "") for pragma in tokens.pragmas if _ONLY_FOR_NVCC.match(pragma.text)]
    owners = outline.owners()
    templates = {
        tokens.words[outline.declared_names(span)[0]]: _space(tokens, span)
        for span in outline.variables
        if tokens.words[span.start] == "template"
    }
    for at, word in enumerate(tokens.words):
        if word == "__global__":
            edits.append(_replace(tokens.all[at], _ALIGNED_AS_A_KERNEL))
        elif word in SPACES or (word == "__noinline__" and tokens.word(at - 1) != "("):
            edits.append(_replace(tokens.all[at], ""))
        elif word == "__launch_bounds__" and tokens.word(at + 1) == "(":
            edits += _remove(tokens, range(at, tokens.partner(at + 1) + 1))
        elif word == "__shared__":
            edits += _shared(outline, at, in_function=at in owners)
        elif word in ASM_WORDS:
            edits.append(_asm(tokens, at))
        elif starts_launch(tokens, at):
            edits += _launch(tokens, at)
        elif word == "static" and at in owners and not owners[at].on_host:
            edits += _static(outline, at)
        elif word in templates and at in owners and tokens.word(at + 1) == "<":
            edits += _instance(tokens, at, templates[word])
        elif at in owners and owners[at].on_device and tokens.word(at + 1) == "(":
            edits += _device_call(tokens, at)
    by_address = not _LAUNCHES_BY_ADDRESS.isdisjoint(tokens.words)
    for function in outline.functions:
        edits += _device_body(outline, function, by_address) if function.on_device else []
    has_device_code = any(
        function.on_device and not function.on_host for function in outline.functions
    )
    for declaration in outline.host_constants if has_device_code else []:
        places = tokens.outermost(declaration.start, declaration.stop)
        names = (
            tokens.words[at - 1]
            for at in places
            if tokens.words[at] == "=" and tokens.word(at - 2) != "*"
        )
        registrations = "".join(
            _registration(name, "host_constant") for name in filter(str.isidentifier, names)
        )
        edits.append(_after(tokens.all[declaration.stop], registrations))
    for declaration in outline.variables:
        edits += _variable(outline, declaration)
    return edits


def _host_bodies(device: Outline, host: Outline) -> Iterator[Edit]:
    """nvcc compiles twice. Here a function that differs holds both bodies, and picks as it runs."""

    def by_place(outline: Outline) -> dict[object, Function]:
        starts = ((outline.tokens.all[f.body[0]], f) for f in outline.functions if f.on_host)
        return {(brace.file, brace.line, f.name): f for brace, f in starts}

    host_functions, host_edits = by_place(host), _edits(host)
    for place, function in by_place(device).items():
        if not (twin := host_functions.get(place)):
            continue
        if [device.tokens.words[n] for n in function.body] == [
            host.tokens.words[n] for n in twin.body
        ]:
            continue
        first, last = host.tokens.all[twin.body[0]], host.tokens.all[twin.body[-1]]
        inside = [
            (a - first.start, b - first.start, text)
            for a, b, text in host_edits
            if first.start <= a < last.end
        ]
        body = _applied(host.tokens.text[first.start : last.end], inside)
        opener, closer = (device.tokens.all[n] for n in (function.body[0], function.body[-1]))
        if function.on_device:
            back = f'\n# {opener.line} "{opener.file}"\n'
            yield _before(opener, f"{{ if (!attnlab_cuda_on_device()) {body} else{back}")
            yield _after(closer, "}")
        else:
            yield opener.start, closer.end, body


def _applied(text: str, edits: list[Edit]) -> str:
    pieces, done = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        if start >= done:
            pieces += [text[done:start], replacement]
            done = end
    return "".join([*pieces, text[done:]])


def _replace(token: Token, text: str) -> Edit:
    return token.start, token.end, text


def _before(token: Token, text: str) -> Edit:
    return token.start, token.start, text


def _after(token: Token, text: str) -> Edit:
    return token.end, token.end, text


def _remove(tokens: Tokens, positions: range) -> list[Edit]:
    return [_replace(tokens.all[at], "") for at in positions]


def starts_launch(tokens: Tokens, at: int) -> bool:
    """Some editors put a space in it: << <."""
    return tokens.words[at : at + 3] == ["<"] * 3 and tokens.word(at - 1) not in ("operator", "<")


def _callee_start(tokens: Tokens, end: int) -> int:
    """Reads back over `ns::kernel<T, 4>` or `table[i]`."""
    at = end - 1
    while True:
        if tokens.word(at) == ">":
            depth = 1
            while depth and at > 0:
                at = tokens.partner(at - 1) if tokens.word(at - 1) in (")", "]") else at - 1
                depth += {">": 1, "<": -1}.get(tokens.word(at), 0)
            at -= 1
        while tokens.word(at) == "]":
            at = tokens.partner(at) - 1
        if tokens.word(at) == ")":
            return tokens.partner(at)
        if tokens.word(at - 1) not in ("::", ".", "->"):
            return at
        if not (tokens.word(at - 2).isidentifier() or tokens.word(at - 2) in ("]", ">")):
            return at - 1
        at -= 2


def _launch(tokens: Tokens, at: int) -> Iterator[Edit]:
    """kernel<<<grid, block>>>(x) becomes (attnlab_cuda_configure(grid, block), kernel(x))."""
    for close in tokens.outermost(at + 3, len(tokens.words)):
        if tokens.words[close] == ";":
            return  # the compiler will object to the <<<
        if tokens.words[close : close + 4] == [">", ">", ">", "("]:
            configure = f"(attnlab_cuda_configure({tokens.between(at + 2, close)}), "
            yield _before(tokens.all[_callee_start(tokens, at)], configure)
            yield tokens.all[at].start, tokens.all[close + 2].end, ""
            yield _after(tokens.all[tokens.partner(close + 3)], ")")
            return


def _pragmas(token: Token, *settings: str) -> str:
    lines = "".join(f"\n#pragma GCC diagnostic {setting}" for setting in settings)
    return f'{lines}\n# {token.line} "{token.file}"\n'


def _asm(tokens: Tokens, at: int) -> Edit:
    """Whatever the statement does is charged to its first line."""
    statement = read_asm(tokens, at)
    first, last = tokens.all[at], tokens.all[statement.semicolon]
    return first.start, last.end, translated(statement) + _pragmas(last)


def _device_call(tokens: Tokens, at: int) -> Iterator[Edit]:
    word, before = tokens.words[at], tokens.word(at - 1)
    if (
        word in ("clock", "clock64")
        and before not in (".", "->", "::")
        and tokens.word(at + 2) == ")"
    ):
        yield _replace(tokens.all[at], "attnlab_cuda_clock")
    if word == "printf" and before not in (".", "->"):
        start = at if before != "::" else at - 1 - (tokens.word(at - 2) == "std")
        yield _before(tokens.all[start], f"({_NAMESPACE}converge(), ")
        yield _after(tokens.all[tokens.partner(at + 1)], ")")
    is_statement = (
        before in (";", "{", "}", ")", "else") and tokens.word(tokens.partner(at + 1) + 1) == ";"
    )
    is_cast = before == ")" and tokens.word(tokens.partner(at - 1) - 1) not in (
        "if",
        "for",
        "while",
        "constexpr",
    )
    if _ATOMIC.fullmatch(word) and is_statement and not is_cast:
        yield _before(tokens.all[at], "attnlab_cuda_result_unused(), ")


def _signature(outline: Outline, kernel: Function) -> str:
    """Its type, from its parameters without their default values."""
    tokens, start, texts = outline.tokens, kernel.parameters.start - 1, []
    for at in [*outline.top_level(kernel.parameters), kernel.parameters.stop]:
        if tokens.words[at] in (",", "=", ")"):
            texts += [tokens.on_one_line(start, at)] if tokens.words[start] != "=" else []
            start = at
    return f"void({', '.join(texts)})"


def _device_body(outline: Outline, function: Function, by_address: bool) -> Iterator[Edit]:
    tokens = outline.tokens
    opener, closer = tokens.all[function.body[0]], tokens.all[function.body[-1]]
    start = end = ""
    if function.is_kernel:
        marks = [at for at in function.head if tokens.words[at] == "__launch_bounds__"]
        bounds = tokens.on_one_line(marks[0] + 1, tokens.partner(marks[0] + 1)) if marks else ""
        signature = _signature(outline, function) if by_address else "void"
        facts = f"&{_NAMESPACE}facts<{_NAMESPACE}launch_bounds({bounds}), {signature}>"
        # What a reference parameter refers to is not copied. It may be in managed memory.
        ampersands = (
            at for at in outline.top_level(function.parameters) if tokens.words[at] == "&"
        )
        names = (
            tokens.word(at + 1 + tokens.word(at + 1).startswith("__restrict")) for at in ampersands
        )
        captures = "".join(f", &{name}" for name in names if name.isidentifier())
        start = " const void* attnlab_kernel = attnlab_cuda_this_kernel();"
        start += f" {_NAMESPACE}run(attnlab_kernel, __func__, {facts}, [={captures}]() mutable {{"
        end = "}); "
    # g++ allows `float a[n]`, and nvcc does not on the device.
    yield _replace(opener, "{" + start + _pragmas(opener, "push", 'error "-Wvla"'))
    yield _replace(closer, _pragmas(closer, "pop") + end + "}")


def statement_around(tokens: Tokens, at: int) -> range:
    start = at
    while start and tokens.word(start - 1) not in (";", "{", "}"):
        start -= 1
    rest = tokens.outermost(at, len(tokens.words))
    return range(start, next((n for n in rest if tokens.words[n] == ";"), rest[-1]))


def _shared(outline: Outline, at: int, in_function: bool) -> Iterator[Edit]:
    """The declaration is kept, in a struct or a typedef, so that the compiler finds its type."""
    tokens = outline.tokens
    span = statement_around(tokens, at)
    outer = tokens.outermost(span.start, span.stop)
    first, semicolon = tokens.all[span.start], tokens.all[span.stop]
    positions = outline.declared_names(span)
    names, holder = [tokens.words[n] for n in positions], f"attnlab_shared_{at}"
    for n in outer:
        if tokens.words[n] in ("__shared__", "static", "extern"):
            yield _replace(tokens.all[n], "")
    if not any(tokens.words[n] == "extern" for n in outer):
        quoted = ", ".join(f'"{name}"' for name in names)
        text = f"; static const char* attnlab_name(int n) {{ const char* all[] = {{{quoted}}};"
        text += " return all[n]; } };"
        for index, name in enumerate(names):
            storage = f"{_NAMESPACE}shared<decltype({holder}::{name}), {holder}, {index}>"
            text += f" static constexpr auto& {name} = {storage}.value;"
        yield _before(first, f"struct {holder} {{ ")
        yield _replace(semicolon, text)
        return
    for n in outer:
        if tokens.words[n] in ATTRIBUTES:
            yield from _remove(tokens, range(n, tokens.partner(n + 1) + 1))
    text = ";"
    for position, name in zip(positions, names, strict=True):
        yield _replace(tokens.all[position], f"{holder}_{name}")
        text += f' auto* const {name} = {_NAMESPACE}dynamic_shared<{holder}_{name}>("{name}");'
        # As under nvcc, every declaration of this name must have the same type.
        text += f" [[maybe_unused]] extern {holder}_{name} attnlab_extern_shared_{name};"
        text += "" if in_function else _registration(name, "unchecked")
    yield _before(first, "typedef ")
    yield _replace(semicolon, text)


def _registration(name: str, space: str) -> str:
    arguments = f'{name}, "{name}", {_NAMESPACE}Space::{space}'
    return f" static {_NAMESPACE}Variable attnlab_variable_{name}({arguments});"


def _space(tokens: Tokens, declaration: range) -> str:
    words = tokens.words[declaration.start : declaration.stop]
    return next((space for space in ("managed", "constant") if f"__{space}__" in words), "global")


def _variable(outline: Outline, span: range) -> Iterator[Edit]:
    tokens = outline.tokens
    words = {tokens.words[at] for at in tokens.outermost(span.start, span.stop)}
    if words & {"extern", "__shared__", "template"}:
        return
    names = (tokens.words[at] for at in outline.declared_names(span))
    registrations = (_registration(name, _space(tokens, span)) for name in names)
    yield _replace(tokens.all[span.stop], ";" + "".join(registrations))


def _static(outline: Outline, at: int) -> Iterator[Edit]:
    """In device code, a static variable lies in global memory."""
    tokens = outline.tokens
    span = statement_around(tokens, at)
    words = {tokens.word(n) for n in outline.top_level(span)}
    is_method = (
        tokens.word(next((n for n in outline.top_level(span) if tokens.words[n] in ("(", "=")), -1))
        == "("
    )
    if not (is_method or words & {"const", "constexpr", "__shared__"}):
        for name in (tokens.words[n] for n in outline.declared_names(span)):
            call = f'{_NAMESPACE}registered({name}, "{name}", {_NAMESPACE}Space::global)'
            yield _after(tokens.all[span.stop], f" {call};")


def _instance(tokens: Tokens, at: int, space: str) -> Iterator[Edit]:
    """A use of a variable template."""
    start, end, depth = at, at + 1, 1
    while tokens.word(start - 1) == "::":
        start -= 1 + tokens.word(start - 2).isidentifier()
    while depth and end + 1 < len(tokens.words):
        end = tokens.partner(end + 1) if tokens.word(end + 1) == "(" else end + 1
        depth += {"<": 1, ">": -1}.get(tokens.words[end], 0)
    yield _before(tokens.all[start], f"{_NAMESPACE}registered(")
    yield _after(tokens.all[end], f', "{tokens.words[at]}", {_NAMESPACE}Space::{space})')
