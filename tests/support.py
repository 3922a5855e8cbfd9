"""What several test modules share."""

import contextlib
import fcntl
import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from attnlab_grader.exercises import EXERCISES

ROOT = Path(__file__).parents[1]


def edited(exercise, *changes, style=None):
    """The key, or an answer in another style, with each (old, new) applied everywhere."""
    other = ROOT / "tests" / "grader" / "answers" / f"{exercise}.{style}.cpp"
    other = other if other.exists() else other.with_suffix(".cu")
    code = other.read_text() if style else EXERCISES[exercise].solution
    for old, new in changes:
        pattern = r"\s+".join(map(re.escape, old.split()))
        code, count = re.subn(pattern, lambda _, new=new: new, code)
        assert count, f"{exercise} no longer contains {old!r}"
    return code


def run_module(module, *arguments, **where):
    return run_python("-m", module, *arguments, **where)


def run_python(*arguments, cwd=None, env=None):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=900,
    )


def _forked_main(module, arguments, cwd, env, log):
    os.chdir(cwd)
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


def run_nbgrader(*arguments, cwd, env):
    """In a process of its own, forked from one that has spent the seconds to import nbgrader."""
    context = multiprocessing.get_context("forkserver")
    ours = "attnlab_grader.commands", "attnlab_grader.nbgrader_plugins"
    context.set_forkserver_preload([*ours, "nbgrader.apps"])
    with tempfile.NamedTemporaryFile("r") as log:
        details = ("nbgrader", list(map(str, arguments)), cwd, {**os.environ, **env}, log.name)
        process = context.Process(target=_forked_main, args=details)
        process.start()
        process.join()
        return process.exitcode, log.read()


@contextlib.contextmanager
def locked(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")
