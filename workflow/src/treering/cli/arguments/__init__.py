"""The flags of each command, in a module of the command's name.

A module has `HELP` and `add_arguments(parser)`. All are loaded on every start, so none may import
pandas, pydantic or torch.
"""
