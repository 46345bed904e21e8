"""GPUs, and where ranks sit on a cluster's nodes. Nothing here imports torch."""
