"""Measure on real hardware: turn the config into launches, run them and check their output.

A *launch* is one measuring run with fixed settings. launches.py defines it, and run.py runs it.
"""
