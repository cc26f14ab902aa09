"""Finds the fastest correct kernels on a board, keeps what it measured, and applies that to later compiles."""
