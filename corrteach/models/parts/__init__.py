"""What a model is assembled from. Its family and its residual are in `solvers`."""
