"""Graphs as JSON, and the check that all ranks have the same one. Nothing here imports torch."""
