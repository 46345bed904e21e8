"""For each stage, the steps of its rules in one process, for `treering check`."""
