"""Top-level keys that treering's own capture adds to a trace, for what gloo does not record."""

GROUPS_KEY = "treering_process_groups"  # Pairs of a time in ns and a group's name.
DEVICE_KEY = "treering_device"
