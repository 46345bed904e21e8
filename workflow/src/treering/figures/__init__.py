"""Drawing. Figures read tables and compute nothing."""
