"""Finds the fastest correct kernels on a board, keeps what it measured, and applies that to later compiles.

Nothing here is public: users come through `tvmicro.tune` and the `records` of a compile.
"""
