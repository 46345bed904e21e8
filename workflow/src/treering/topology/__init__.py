"""NCCL's trees, rings and links, rebuilt from its debug log and checked.

A *communicator* is a set of ranks that run collectives together. NCCL splits a communicator's
data over several *channels*, and wires one ring and one tree for each channel. A *node* is a set
of ranks that NCCL can connect without the network: usually a host.

The steps, in order:

1. `messages` finds NCCL's messages in the job's output. `log_services` unwraps exported logs.
2. `debug_log` files each message under its rank. `grammar`, `trees_line` and `network_lines`
   parse them, and `warning_groups` groups the warnings.
3. `grouping` sorts the ranks into communicators.
4. `checks` and `channels` test each communicator's trees and rings, with `validate`.
5. `hosts` sums up each host's network, and `known_warnings` explains the warnings.
6. `read` builds the tables and collects the findings.
"""
