"""Calls of ops and collectives, and the work that they do. Nothing here imports torch."""
