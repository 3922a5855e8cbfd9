"""Confines the programs that touch an untrusted answer: the compiler and the runner."""

from pathlib import Path

from attnlab.sandbox.confinement import Kind, Sandbox, active_sandbox, confined, exit_status

LOCKDOWN_SOURCE = Path(__file__).with_name("runtime") / "lockdown.cpp"

__all__ = ["LOCKDOWN_SOURCE", "Kind", "Sandbox", "active_sandbox", "confined", "exit_status"]
