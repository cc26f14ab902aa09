"""Prints functions: as C, in which those of an instruction set are naked functions of assembly."""
