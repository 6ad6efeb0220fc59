"""The functions that add each type of fitted estimator to a graph."""
