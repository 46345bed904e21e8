"""A module for each family of ops. Its `FORMULAS` maps the names of the ops to their formulas."""
