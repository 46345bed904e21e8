"""The list of stages, and what the Snakefile and its scripts need, in plain Python."""
