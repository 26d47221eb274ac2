"""One file for each model, and the fit that they all return.

Start with the model that you know. Each file opens with its equation as the chapters write it, and ends by
assembling a `Model` from parts (see `parts/`). In the code, b₀ + b₁xᵢ + … for all rows at once is Xβ, and the
sum of a row's random effects is Zu.

The fit is in `results`, with `report`, `simulation`, `prediction` and `shares` behind its methods. Its tests
and limits come from `hypotheses/` and `profiles`, and `pooling` combines fits on many trees.
"""
