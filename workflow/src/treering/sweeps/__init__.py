"""Collective timings: reading nccl-tests output and saying what it means."""
