"""PyTorch profiler traces as Parquet tables."""
