"""The time of one message to a neighbour, simulated or measured."""
