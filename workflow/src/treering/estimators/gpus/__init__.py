"""The built-in model of GPUs: the time of an op that was never measured on this cluster."""
