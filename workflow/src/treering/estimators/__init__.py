"""Runtime estimates for collectives and ops, and their hook into torch.compile."""
