"""Graphs as JSON files, and the check that all ranks have the same graph. Needs no torch."""
