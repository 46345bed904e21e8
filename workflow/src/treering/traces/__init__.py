"""Turn PyTorch profiler traces into Parquet tables, and find out who waits for whom.

One trace goes through `stream` (bytes to events), `scan` (events to arrays), `link` (kernels to
ops) and `collectives`. `ingest` runs these steps, and none of them imports pandas. `dataset` joins
the traces of one job, `match` compares its ranks, and `findings` draws the conclusions.
"""
