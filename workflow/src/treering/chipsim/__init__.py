"""A discrete-event simulation of a chip's fabric. None of its results is a measurement."""
