"""Takes one translation unit through the preprocessor, the rewriting and the compiler."""

from collections.abc import Collection
from pathlib import Path

from attnlab.backends.cuda.emulator import headers, inlining, kernel_table, libraries, refusals
from attnlab.backends.cuda.emulator.flops import with_flop_hooks
from attnlab.backends.cuda.emulator.outline import Outline
from attnlab.backends.cuda.emulator.rewrite import rewritten
from attnlab.backends.cuda.emulator.tokens import Tokens, UnbalancedError
from attnlab.building.compiler import run_compiler
from attnlab.building.support import PREPROCESSED_PRELUDE, using_prelude
from attnlab.building.toolchain import DWARF, Toolchain
from attnlab.errors import CompileError
from attnlab.running.lines import Listing

AS_CUDA = "-D__CUDACC__"


class Unit:
    """With no precompiled `prelude`, the headers are read as text."""

    def __init__(
        self,
        toolchain: Toolchain,
        flags: list[str | Path],
        included: Collection[str],
        prelude: Path | None = None,
    ) -> None:
        self._toolchain = toolchain
        self._is_cuda = AS_CUDA in flags
        unasked = using_prelude(prelude) or ["-include", headers.RUNTIME] * self._is_cuda
        self._flags = ["-isystem", headers.FOLDER, *flags, *unasked]
        self._included = included
        self._precompiled_text = prelude and prelude / PREPROCESSED_PRELUDE
        self.views: list[Tokens] = []  # the device's and then, if that can differ, the host's

    def _run(self, arguments: list[str | Path], folder: Path) -> str:
        try:
            return run_compiler(self._toolchain, [*self._flags, *arguments], folder)
        except CompileError as error:
            raise refusals.name_the_unknown(error) from None

    def preprocess(self, main: Path | str, folder: Path) -> None:
        def tokens(*options: str) -> Tokens:
            self._run([*options, "-E", "-x", "c++", main, "-o", "main.ii"], folder)
            text = (folder / "main.ii").read_text("utf-8", errors="surrogateescape")
            return Tokens(text, self._precompiled_text)

        if self._is_cuda:
            self.views = [tokens("-include", "emulated/device_pass.h")]
        files = (
            path for view in self.views for file in view.files if (path := folder / file).is_file()
        )
        if not self._is_cuda or any(b"__CUDA_ARCH__" in path.read_bytes() for path in files):
            self.views.append(tokens())

    def _to_assembly(self, outlines: list[Outline], preamble: str, fmad: bool, folder: Path) -> str:
        recursive: set[int] = set()
        while True:
            inlined = () if self._toolchain.is_clang else inlining.places(outlines[0], recursive)
            text = rewritten(*outlines, preamble=preamble, fuses=fmad, inlined=inlined)
            text += kernel_table.DECLARATION * self._is_cuda
            (folder / "main.ii").write_text(text, "utf-8", errors="surrogateescape")
            try:
                return self._run(["-S", "main.ii", "-o", "main.s"], folder)
            except CompileError as error:
                if (refused := inlining.refused_lines(str(error))) <= recursive:
                    raise
                recursive |= refused

    def compile(
        self, listing: Listing, folder: Path, output: str, *, fmad: bool, is_cell: bool
    ) -> str:
        """Returns the warnings."""
        outlines = [_outline(tokens, listing) for tokens in self.views]
        tokens = self.views[0]
        uses = list(libraries.uses(tokens, self._included))
        for use in uses:
            if use.is_call and (is_cell or "::" in use.name):
                token = tokens.all[use.at]
                raise refusals.unsupported(use.name, listing.locate(token.file, token.line))
        refusals.check_outline(outlines[0], listing.locate)
        for outline in outlines:
            refusals.check_asm(outline, listing.locate)
        try:
            warnings = self._to_assembly(outlines, libraries.declarations(uses), fmad, folder)
        except CompileError as error:
            # A library's types have no members here, which may be all that is wrong.
            unknown = (use.name for use in uses if use.name in str(error))
            if name := next(unknown, ""):
                raise refusals.unsupported(name, error) from None
            raise
        assembly = with_flop_hooks((folder / "main.s").read_text("latin-1"))
        assembly = kernel_table.with_kernel_table(assembly, self._toolchain.is_apple)
        (folder / "main.s").write_text(refusals.refusing_threads(assembly), "latin-1")
        run_compiler(self._toolchain, [DWARF, "-c", "main.s", "-o", output], folder)
        return warnings


def _outline(tokens: Tokens, listing: Listing) -> Outline:
    try:
        tokens.pair_brackets()
    except UnbalancedError as error:
        place = listing.locate(error.bracket.file, error.bracket.line)
        raise CompileError(
            f"A {error.bracket.text} has no partner, here or nearby:\n  {place}"
        ) from None
    return Outline(tokens)
