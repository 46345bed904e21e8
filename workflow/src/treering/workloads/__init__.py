"""How much of a training graph an estimator covers, and what overlapping communication gains."""
