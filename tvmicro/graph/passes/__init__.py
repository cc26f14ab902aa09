"""Passes, each from graph to graph."""
