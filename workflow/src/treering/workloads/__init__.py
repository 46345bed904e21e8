"""How well an estimator covers a graph, and what overlap would gain."""
