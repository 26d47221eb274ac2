"""Model checks for any fit. `ct.plot` has a picture for each."""

from corrteach.checks.diagnostics import dispersion, quantile_residuals, residuals, zeros
from corrteach.checks.residual_correlation import autocorrelation, variogram

__all__ = ["autocorrelation", "dispersion", "quantile_residuals", "residuals", "variogram", "zeros"]
