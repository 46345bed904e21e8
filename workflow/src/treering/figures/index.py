"""The list of figures in a folder, which the report reads without loading matplotlib."""

from treering.core.tables import TEXT, Table

INDEX = Table("figures", figure=TEXT, caption=TEXT)
INDEX_FILE = "figures.csv"
