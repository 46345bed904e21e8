"""The table that lists the figures in a folder, with their captions.

It has a module of its own, so that the report can read it without loading matplotlib.
"""

from treering.core.tables import TEXT, Table

INDEX = Table("figures", figure=TEXT, caption=TEXT)
INDEX_FILE = "figures.csv"
