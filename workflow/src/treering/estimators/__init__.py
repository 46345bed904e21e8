"""The time of one collective or op, estimated from measurements."""
