"""Code that runs inside measuring ranks. It imports torch, and no analysis imports it."""
