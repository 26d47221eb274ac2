"""Arrays in, arrays out. The first axis of every array runs over data sets.

An array that all data sets share has length 1 on that axis. A data set on which the algebra breaks down gets
NaN and leaves the others alone. The manual's page "The engine" is the map of this folder.
"""
