"""The likelihoods, each maximised for a whole batch."""
