"""attnlab cuda: runs a whole program on the emulator. It takes the usual options of nvcc."""

import argparse
import json
import sys
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from attnlab.backends.cuda.emulator.build import HOST_SUFFIXES
from attnlab.backends.cuda.emulator.program import SECONDS, STANDARDS, ProgramRun, run_cuda
from attnlab.errors import AttnlabError, CompileError, RefusedError
from attnlab.waiting import shown_on_a_terminal

# These change only the machine code, or what is linked. A command copied from a Makefile has them.
_IGNORED = ("-O", "-l", "-L", "-o", "-arch", "-code", "-gencode", "-rdc", "-Xcompiler", "-Xptxas")
_IGNORED_FLAGS = (
    "-g",
    "-G",
    "-lineinfo",
    "-use_fast_math",
    "--use_fast_math",
    "--expt-relaxed-constexpr",
    "--extended-lambda",
)
_STATUSES: dict[type, str] = {RefusedError: "refused", CompileError: "compile-error"}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help=".cu, .cpp and .c files; then --, and any arguments for main",
    )
    parser.add_argument(
        "-I",
        "--include-path",
        action="append",
        default=[],
        metavar="DIR",
        help="look for headers there too",
    )
    parser.add_argument(
        "-D",
        "--define-macro",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="define a macro",
    )
    parser.add_argument("-std", "--std", choices=STANDARDS, default="c++17")
    parser.add_argument(
        "-fmad",
        "--fmad",
        choices=("true", "false"),
        default="false",
        help="fuse a * b + c, as nvcc does",
    )
    parser.add_argument("--timeout", type=float, default=SECONDS, metavar="SECONDS")
    parser.add_argument(*_IGNORED, dest="ignored", help=argparse.SUPPRESS)
    parser.add_argument(
        *_IGNORED_FLAGS, dest="ignored", action="store_true", help=argparse.SUPPRESS
    )


def _run(arguments: argparse.Namespace) -> ProgramRun:
    first, *rest = arguments.files
    others = list(takewhile(lambda word: Path(word).suffix in (".cu", *HOST_SUFFIXES), rest))
    with shown_on_a_terminal():
        return run_cuda(
            [first, *others],
            [*rest[len(others) :], *arguments.passed_on],
            include=[folder for given in arguments.include_path for folder in given.split(",")],
            define=arguments.define_macro,
            std=arguments.std,
            fmad=arguments.fmad == "true",
            seconds=arguments.timeout,
            stdin=None,
        )


def cuda(arguments: argparse.Namespace) -> int:
    try:
        run = _run(arguments)
    except AttnlabError as error:
        if arguments.json:
            print(
                json.dumps(
                    {"status": _STATUSES.get(type(error), "error"), "message": str(error)}, indent=2
                )
            )
        raise
    if arguments.json:
        print(json.dumps(run.as_json(), indent=2))
    else:
        print(run.stdout, end="", flush=True)
        print(run.stderr, end="", file=sys.stderr)
        print(f"\n{replace(run, stdout='', stderr='')!r}", file=sys.stderr)
    return int(bool(run.findings or run.exit_code))
