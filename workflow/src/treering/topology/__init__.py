"""NCCL's trees, rings and links, rebuilt from its debug log and checked."""
