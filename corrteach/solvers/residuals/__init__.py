"""How the rows vary around their means: e ~ Normal(0, σ²R(θ)), or as the family says."""
