"""Readers of the files that hold a world: maps, graphs and arrays."""
