"""Searches over the parameters, for every data set of a batch at once."""
