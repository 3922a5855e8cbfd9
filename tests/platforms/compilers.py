"""Compilers for other platforms, and faulty ones, each a script around a real compiler."""

import shutil

import pytest

CLANG = shutil.which("clang++-19") or shutil.which("clang++")
needs_clang = pytest.mark.skipif(not CLANG, reason="needs clang")


def llvm_tool(name):
    return shutil.which(f"{name}-19") or shutil.which(name)


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def clang_with(path, flags):
    return script(
        path, f'exec {CLANG} --start-no-unused-arguments {flags} --end-no-unused-arguments "$@"'
    )
