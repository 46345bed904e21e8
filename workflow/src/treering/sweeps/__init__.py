"""Sweeps: timings of collectives over message sizes, from nccl-tests logs to findings.

`read` and `collect` turn logs into a table of measurements. `summary`, `curves`, `winners`,
`outliers` and `tuner` analyse that table, and `findings` says what the results mean. `schemas`
declares the tables, and defines the words scenario, candidate, curve, point and sample.
"""
