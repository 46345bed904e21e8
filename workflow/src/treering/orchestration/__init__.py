"""What the Snakefile and its scripts need, in plain Python."""
