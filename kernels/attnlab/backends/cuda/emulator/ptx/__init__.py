"""Turns the PTX in an asm statement into C++. docs/emulator.md lists the instructions."""
