"""The programs that the ranks of a launch run. They import torch, so no analysis imports them.

A *worker* is the process of one rank. The programs are sweep.py, capture.py, hops.py and ops.py.
"""
