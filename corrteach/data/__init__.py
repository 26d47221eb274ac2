"""Tables in, what is worked out from them before a model, and the data sets that come with the course."""
