"""`fit` and `predict`: one recipe trained on all the data, saved, and applied to new data."""
