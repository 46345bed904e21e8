"""A training step as tasks on streams: its time and its memory, predicted without torch."""
