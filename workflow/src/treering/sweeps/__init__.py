"""Sweeps: timings of collectives over message sizes, from nccl-tests logs to findings.

`read`, `logs` and `collect` turn logs into tables of runs and measurements. `acceptance` finds the
faulty runs and hosts. `summary`, `curves`, `settings`, `winners` and `tuner` analyse the other
runs. `analysis` joins these steps and gathers the findings. `schemas` declares the tables, and
defines the words scenario, candidate, curve, point, sample, peer and setting.
"""
