"""The config file: its schema, its defaults and its errors."""
