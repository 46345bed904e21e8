"""Top-level keys that treering's capture adds to a trace, for what gloo does not record."""

GROUPS_KEY = "treering_process_groups"  # For each collective: [time in ns, name of its group].
DEVICE_KEY = "treering_device"  # The name of the processor.
