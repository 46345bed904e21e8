"""The search for the best parallel layout of a training run."""
