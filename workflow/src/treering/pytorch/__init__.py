"""Everything that touches torch.fx and torch.compile."""
