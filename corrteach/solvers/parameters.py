"""Parameters, and the coordinates in which they are searched for.

A coordinate has no bounds: a limit such as a variance of zero is a fold in the deviance, not a wall. Each
kind of parameter knows its own transform, its edges and where to start. Nothing else knows how it is coded.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate, pairwise

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.linalg import cholesky, diagonal, take
from corrteach.solvers.random_effects import Effect

SD_STARTS = np.sinh([0.12, 0.3, 0.55, 0.9, 1.5, 2.5])
ALONE = 12  # starts for a ρ or a range that is the only parameter, whose grid must show each of its peaks
EQUATOR = np.pi / 2
NEAR_EQUATOR = 1.35


@dataclass
class Truth:
    """Parameters as the user names them. Each array has one row, or one for each data set."""

    params: Floats
    variances: dict[str, Floats] = field(default_factory=dict)
    correlations: dict[str, Floats] = field(default_factory=dict)
    theta: dict[str, Floats] = field(default_factory=dict)

    def of_set(self, j: int) -> "Truth":
        """The parameters of one data set."""
        own, kinds = slice(j, j + 1), (self.variances, self.correlations, self.theta)
        named = ({name: take(value, own) for name, value in kind.items()} for kind in kinds)
        return Truth(take(self.params, own), *named)


class Parameter:
    """A parameter that can take any value, and so is its own coordinate."""

    limits = (-np.inf, np.inf)  # of the values that can be simulated from
    starts: Floats = np.zeros(1)
    peaks_anywhere = False  # whether each of `starts` may lie under a peak of its own

    def __init__(self, name: str = "") -> None:
        self.name = name

    def value(self, x: Floats) -> Floats:
        return x

    def coordinate(self, value: Floats) -> Floats:
        """The inverse of `value`."""
        return value

    def edge(self, x: Floats) -> Floats:
        """The nearest coordinate that is a limit of the model; NaN if there is none."""
        return np.full(x.shape, np.nan)


class Positive(Parameter):
    """A parameter that is never zero, as its logarithm."""

    limits = (0.0, np.inf)

    def value(self, x: Floats) -> Floats:
        return np.exp(x)

    def coordinate(self, value: Floats) -> Floats:
        return np.log(value)


class Precision(Positive):
    """The reciprocal of a variance, as the logarithm of that variance."""

    def value(self, x: Floats) -> Floats:
        return np.exp(-x)

    def coordinate(self, value: Floats) -> Floats:
        return -np.log(value)


class StandardDeviation(Parameter):
    """sinh(x). Near zero x is the SD itself, so a variance of zero is an ordinary point of the search.

    Far from zero it is a logarithm, on which the deviance is close to a parabola.
    """

    limits = (0.0, np.inf)

    def value(self, x: Floats) -> Floats:
        return np.sinh(x)

    def coordinate(self, value: Floats) -> Floats:
        return np.arcsinh(value)

    def edge(self, x: Floats) -> Floats:
        return np.zeros(x.shape)

    def slope(self, x: Floats) -> Floats:
        return np.cosh(x)

    def variance(self, x: Floats) -> Floats:
        return np.sinh(x) ** 2

    def variance_slope(self, x: Floats) -> Floats:
        return np.sinh(2 * x)

    def variance_bend(self, x: Floats) -> Floats:
        """The variance's second derivative over its first."""
        return 2 / np.tanh(2 * x)


SD = StandardDeviation()


class LogOdds(Parameter):
    """±log sinh²(x), for the odds of something that may never happen: then x is 0, an ordinary point."""

    starts = np.full(1, 0.4)

    def __init__(self, name: str = "", sign: int = 1) -> None:
        self.name, self.sign = name, sign

    def value(self, x: Floats) -> Floats:
        return self.sign * np.log(SD.variance(x))

    def coordinate(self, value: Floats) -> Floats:
        return SD.coordinate(np.exp(self.sign * value / 2))

    def derivatives(self, x: Floats) -> tuple[Floats, Floats]:
        """The value's first and second, which stay finite at zero."""
        return 2 * self.sign / np.tanh(x + 1e-100), -2 * self.sign / SD.variance(x + 1e-100)

    def edge(self, x: Floats) -> Floats:
        return np.zeros(x.shape)


class Interval(Parameter):
    """A parameter from `first` to `last`, as a coordinate with folds at 0 and π/2.

    It moves evenly within `knee` of `first`, and by constant ratios beyond. The starts are many and include
    both ends, since the likelihood can have two peaks.
    """

    def __init__(
        self, name: str, first: float, last: float, knee: float, limits: tuple[float, float] = (0.0, np.inf)
    ) -> None:
        self.name, self.first, self.last, self.limits = name, first, last, limits
        self.knee, self.ratios = np.copysign(knee, last - first), np.log1p(abs(last - first) / knee)
        self.starts = np.linspace(0, np.pi / 2, 15)

    def with_rivals(self) -> "Interval":
        """The same, for a search beside a variance, with which it can peak anywhere."""
        other = copy.copy(self)
        other.starts, other.peaks_anywhere = np.linspace(0.05, np.pi / 2 - 0.05, 6), True
        return other

    def value(self, x: Floats) -> Floats:
        way = np.sin(x) ** 2
        return np.where(way < 1, self.first + self.knee * np.expm1(self.ratios * way), self.last)

    def coordinate(self, value: Floats) -> Floats:
        return np.arcsin(np.sqrt(np.clip(np.log1p((value - self.first) / self.knee) / self.ratios, 0, 1)))

    def edge(self, x: Floats) -> Floats:
        return np.round(x / (np.pi / 2)) * (np.pi / 2)


class Decay(Parameter):
    """How fast the correlations exp(−rate·distance) fade, with log(rate) = middle + reach·sin(x).

    At the lowest rate the two farthest members have a correlation of 0.999. At the highest the two nearest
    are as good as independent. The user sees the rate, or if `as_range` its reciprocal. Uneven gaps in
    time, and a smooth kernel, give the likelihood `many_peaks`.
    """

    limits = (0.0, np.inf)
    peaks_anywhere = True

    def __init__(self, name: str, distances: Floats, *, as_range: bool, many_peaks: bool = False) -> None:
        self.name, self.as_range = name, as_range
        self.distances, self.farthest = distances, distances.max()
        self.nearest = max(distances[distances > 0].min(), 1e-6 * self.farthest)
        self.log_rates = low, high = np.log(1e-3 / self.farthest), np.log(15 / self.nearest)
        self.middle, self.reach = (low + high) / 2, (high - low) / 2
        # From a trend across all the members to correlations that barely reach the nearest.
        across = -np.log(self.farthest)
        log_rates = (
            self.grid[1:-1] if many_peaks else np.r_[across - 3, np.linspace(across + 0.3, high - 1.5, 5)]
        )
        self.starts = np.arcsin((log_rates - self.middle) / self.reach)

    def value(self, x: Floats) -> Floats:
        return self.convert(self.rate(x))

    def coordinate(self, value: Floats) -> Floats:
        return np.arcsin(np.clip((np.log(self.convert(value)) - self.middle) / self.reach, -1, 1))

    def edge(self, x: Floats) -> Floats:
        return np.pi * (np.floor(x / np.pi) + 0.5)

    def rate(self, x: Floats) -> Floats:
        return np.exp(self.middle + self.reach * np.sin(x))

    def convert(self, value: Floats) -> Floats:
        """The user's value from the rate, or the rate from the user's value."""
        return 1 / np.maximum(value, 1e-200) if self.as_range else np.minimum(value, 1e200)

    def correlations(self, value: Floats) -> Floats:
        return np.exp(-self.convert(value)[..., None, None] * self.distances)

    def is_flat(self, value: Floats) -> Flags:
        """Whether even the farthest members are correlated above 0.99, where the likelihood is a ridge."""
        return self.convert(value) * self.farthest < 0.01

    def is_absent(self, value: Floats) -> Flags:
        """Whether even the nearest members are correlated below 0.001, where the likelihood is a plateau."""
        return self.convert(value) * self.nearest > 7

    @property
    def middling(self) -> Floats:
        """The value at which correlations fall to 1/e over a quarter of the longest distance."""
        return self.convert(np.array([4 / self.farthest]))

    @property
    def grid(self) -> Floats:
        """Log rates from limit to limit, closest together where the correlations change most."""
        low, high = self.log_rates
        first, last = np.log(0.5 / self.farthest), high - 0.6
        return np.r_[
            low, first - 3, first - 1.2, np.linspace(first, last, int((last - first) / 0.6) + 2), high
        ]


class Persistence(Decay):
    """The same decay in time, which the user sees as ρ = exp(−rate)."""

    limits = (0.0, 1.0)

    def value(self, x: Floats) -> Floats:
        return np.exp(-self.rate(x))

    def convert(self, value: Floats) -> Floats:
        """The rate."""
        return -np.log(np.maximum(value, 1e-300))

    def is_absent(self, value: Floats) -> Flags:
        return super().is_absent(value) | (value < 1e-300)


class Autocorrelation(Parameter):
    """A ρ of either sign, for times that are multiples of an odd `step`: ρ^step = tanh(reach·sin(x/reach)).

    At the folds, the ends of the longest series, `span` apart, have a correlation of ±0.999. Amid other
    noise, a faint process with any ρ can make a peak.
    """

    limits = (-1.0, 1.0)

    def __init__(self, name: str, step: float, span: float, *, amid_noise: bool = False) -> None:
        self.name, self.step, self.span, self.peaks_anywhere = name, step, span, amid_noise
        self.reach = np.arctanh(0.999 ** (step / span))
        self.starts = np.array([-3, -1.3, -0.4, 0, 0.4, 1.2, 2.4] if amid_noise else [-0.6, 0.3, 1.0, 2.1])

    def value(self, x: Floats) -> Floats:
        one_step = np.tanh(self.reach * np.sin(x / self.reach))
        return one_step if self.step == 1 else np.copysign(np.abs(one_step) ** (1 / self.step), one_step)

    def coordinate(self, value: Floats) -> Floats:
        return self.reach * np.arcsin(np.clip(np.arctanh(value**self.step) / self.reach, -1, 1))

    def edge(self, x: Floats) -> Floats:
        return np.pi * self.reach * (np.floor(x / (np.pi * self.reach)) + 0.5)

    def is_flat(self, value: Floats) -> Flags:
        return np.abs(value) ** self.span > 0.99

    def is_absent(self, value: Floats) -> Flags:
        return np.zeros(value.shape, bool)  # zero is an ordinary value


class Share(Interval):
    """A share of the variance, from `least` to 1. Where the least is not zero, tiny shares matter."""

    def __init__(self, name: str, least: float) -> None:
        super().__init__(name, least, 1.0, knee=1e4 * least or 0.2, limits=(0, 1))
        self.peaks_anywhere = least > 0
        self.starts = self.coordinate(np.array([2 * least, 1e-3, 0.03, 0.35, 0.85])[0 if least else 2 :])


class Parameters:
    """The vector θ: the entries of each random term's triangular factor T, and then the `others`.

    Every entry of T is coded as a standard deviation is. The search starts from SDs of the order of `spread`.
    """

    def __init__(
        self, effects: Sequence[Effect], others: Sequence[Parameter] = (), spread: float = 1.0
    ) -> None:
        self.effects, self.others, self.spread = effects, tuple(others), spread
        self.cells, self.slices, on_diagonal = _triangles(tuple(effect.n_columns for effect in effects))
        self.n_entries, self.size = len(on_diagonal), len(on_diagonal) + len(others)
        self.is_sd = np.array([*on_diagonal, *(isinstance(one, StandardDeviation) for one in others)], bool)
        self.shapes = {j: one for j, one in enumerate(others, self.n_entries) if not self.is_sd[j]}

    @cached_property
    def starts(self) -> Floats:
        """Points (points, K): all SDs alike at several sizes, with every combination of the others."""
        sds = SD.coordinate(self.spread * SD_STARTS)
        points = sds[: len(sds) if self.is_sd.any() else 1, None] * self.is_sd
        if self.others and self.is_sd[-1] and self.size > 1:  # a residual is often far smaller than the rest
            points = np.concatenate([points, points[2:4]])
            points[-2:, -1] = sds[:2]
        for j, one in self.shapes.items():
            points = np.repeat(points, len(one.starts), 0)
            points[:, j] = np.resize(one.starts, len(points))
        if self.shapes and self.size == 1 and len(points) < ALONE:
            return np.linspace(points[0], points[-1], ALONE)
        return points

    @cached_property
    def typical(self) -> Floats:
        """One start, in the middle of the others."""
        point = SD.coordinate(self.spread * SD_STARTS)[3] * self.is_sd
        for j, one in self.shapes.items():
            point[j] = one.starts[len(one.starts) // 2]
        return point

    def scaled(self, theta: Floats, factor: Floats) -> Floats:
        """θ with every standard deviation multiplied by the `factor`."""
        is_shape = np.isin(np.arange(self.size), list(self.shapes))
        return np.where(is_shape, theta, SD.coordinate(SD.value(theta) * factor))

    def edges(self, theta: Floats) -> Floats:
        """For each coordinate, the nearest value that is a limit of the model; NaN if it has none."""
        edges = np.where(self.is_sd, np.zeros(theta.shape), np.nan)
        for j, one in self.shapes.items():
            edges[..., j] = one.edge(theta[..., j])
        return edges

    def plain(self, theta: Floats) -> Floats:
        """θ as a `Covariance` takes it."""
        return theta

    def fold(self, theta: Floats) -> Floats | None:
        """The same model where a search does better, if there is such a place."""
        return None

    def unpack(self, theta: Floats) -> list[Floats]:
        """Each term's T."""
        factors = []
        for (rows, columns), part in zip(self.cells, self.slices, strict=True):
            factors.append(np.zeros((*theta.shape[:-1], rows[-1] + 1, rows[-1] + 1)))
            factors[-1][..., rows, columns] = SD.value(theta[..., part])
        return factors

    def bend(self, theta: Floats, gradient: Floats) -> Floats:
        """The part of the Hessian that comes from TT′ curving in θ, for a function with this gradient.

        If D is its gradient in TT′, that in T is 2DT, from which D follows.
        """
        bend = np.zeros((*theta.shape, self.size))
        for (rows, columns), part, factor in zip(self.cells, self.slices, self.unpack(theta), strict=True):
            slope, identity = SD.slope(theta[:, part]), np.eye(factor.shape[-1])
            basis = identity[rows, :, None] * identity[columns, None]
            basis = np.maximum(basis, basis.mT)
            system = 2 * (basis @ (factor + 1e-12 * identity)[:, None])[..., rows, columns].mT
            by_entry = np.linalg.solve(np.nan_to_num(system), (gradient[:, part] / slope)[..., None])
            D = (by_entry[..., None] * basis).sum(1)
            same_column = columns[:, None] == columns
            bend[:, part, part] = (
                2 * D[:, rows[:, None], rows] * same_column * slope[:, :, None] * slope[:, None]
            )
        diagonal(bend)[...] += gradient * np.tanh(theta)
        return bend

    def widen(self, theta: Floats, amounts: Floats) -> Floats:
        """θ (sets, points, K) after each TT′ gains amounts[point, k] of a basis of covariance matrices."""
        widened = []
        for j, factor in enumerate(self.unpack(theta)):
            rows, columns = self.cells[j]
            identity = np.eye(factor.shape[-1])
            directions = np.maximum(identity[rows], identity[columns])
            growth = np.einsum("sk,ki,kj->sij", amounts[:, self.slices[j]], directions, directions)
            covariance = factor @ factor.mT
            # One more member of a group halves what is known about its effect once T² is about this large.
            resolution = self.effects[j].n_groups * self.effects[j].n_members / len(self.effects[j].groups)
            unit = diagonal(covariance).mean(1) + resolution
            covariance = covariance[:, None] + unit[:, None, None, None] * (growth + 1e-12 * identity)
            factor = np.sqrt(covariance) if len(identity) == 1 else cholesky(covariance)
            widened.append(SD.coordinate(factor[..., rows, columns]))
        return np.concatenate(widened, -1)


@dataclass(frozen=True)
class Unfolded:
    """Coordinates u = √(x² + c²) − c ≥ 0 for those x that are `squared`, and u = x for the rest.

    In an SD, the deviance near zero can be as flat as x⁴, and Newton's method crawls. There u is in
    proportion to the variance, so one step can reach zero, and the slope says whether to leave it.
    """

    squared: Flags

    KNEE = 0.8  # c
    ZERO = 1e-8  # the x of u = 0, which still has a slope to divide by

    @cached_property
    def floor(self) -> Floats:
        return np.where(self.squared, 0, -np.inf)

    def of(self, x: Floats) -> Floats:
        return np.where(self.squared, np.hypot(x, self.KNEE) - self.KNEE, x)

    def folded(self, u: Floats) -> Floats:
        return np.where(self.squared, np.maximum(np.sqrt(np.abs(u * (u + 2 * self.KNEE))), self.ZERO), u)

    def stretch(self, x: Floats) -> Floats:
        """dx/du."""
        return np.where(self.squared, np.hypot(x, self.KNEE) / x, 1)


@cache
def _triangles(columns: tuple[int, ...]) -> tuple[list[tuple[Ints, ...]], list[slice], list[bool]]:
    """Each triangle's cells and its part of θ, and which coordinates are on a diagonal."""
    cells = [np.nonzero(np.tri(count)) for count in columns]
    ends = accumulate((len(rows) for rows, _ in cells), initial=0)
    on_diagonal = [row == column for pair in cells for row, column in zip(*pair, strict=True)]
    return cells, [slice(*pair) for pair in pairwise(ends)], on_diagonal


class Sphere(Parameters):
    """Coordinates in which the residual variance may be zero.

    Solvers measure variances against the residual's. A term with an effect for every row, such as
    `(1|sp__@site)`, can take all of that variation, and then every ratio is infinite. Here such `rivals`
    share one unit of variance with the residual, as the squared coordinates of a point on a sphere. With
    φ = resolution·sinh(θ), and ρ the length of the rivals' part of φ,

        residual SD = cos ρ,      SD of rival j = φⱼ·sin(ρ)/ρ,      SD of any other term = φⱼ.

    Every variance of zero is then a fold: θⱼ = 0 for a term, and the equator ρ = π/2 for the residual.
    `units` are ratios at which each term matters about as much as the residual does. `floor` is the residual
    share that counts as zero: the least at which the solver keeps its digits.
    """

    def __init__(self, effects: Sequence[Effect], rivals: Flags, units: Floats, floor: float) -> None:
        super().__init__(effects)
        self.rivals, self.units, self.floor = rivals, units, floor * rivals.any()
        # Above this an SD is searched as its logarithm. More rows can resolve smaller ones.
        self.resolution = min(1.0, (300 / len(effects[0].groups)) ** 0.5)

    @cached_property
    def starts(self) -> Floats:
        others, rivals = np.meshgrid([0.25, 0.75, 2.0], [0.25, 0.75] if self.rivals.any() else [0.0])
        angles = rivals.reshape(-1, 1) / np.sqrt(max(self.rivals.sum(), 1))
        return self._theta(np.where(self.rivals, angles, others.reshape(-1, 1)))

    @cached_property
    def typical(self) -> Floats:
        return self.starts[len(self.starts) // 2]

    def edges(self, theta: Floats) -> Floats:
        """Zero; but near the equator, the largest rival's edge is the value that leaves no residual."""
        phi, angle = self._polar(theta)
        squares = phi**2 * self.rivals
        leading = (squares == squares.max(-1, keepdims=True)) & (angle > NEAR_EQUATOR)
        on_equator = np.copysign(np.sqrt(np.abs(EQUATOR**2 - angle**2 + squares)), theta)
        return np.where(leading, self._theta(on_equator), 0.0)

    def plain(self, theta: Floats, least: float = 0.0) -> Floats:
        """The solver's θ, as if the residual's share were at least `least`."""
        phi, angle = self._polar(theta)
        sd = np.where(self.rivals, phi * (np.sin(angle) / angle), phi)
        return SD.coordinate(sd * self.units / np.sqrt(self._residual(angle, least)))

    def fold(self, theta: Floats) -> Floats:
        """The same model with θ ≥ 0 and ρ ≤ π/2. The far side repeats the near one, but cramps a search."""
        phi, angle = self._polar(theta)
        mirrored = self._theta(phi * np.arcsin(np.abs(np.sin(angle))) / angle)
        return np.abs(np.where(self.rivals & (angle > EQUATOR + 0.01), mirrored, theta))

    def residual(self, theta: Floats, least: float = 0.0) -> Floats:
        """The residual's share, which `plain` divides by."""
        return self._residual(self._polar(theta)[1][..., 0], least)

    def no_residual(self, theta: Floats) -> Flags:
        return np.abs(self._polar(theta)[1][..., 0] - EQUATOR) < 1e-5

    def _polar(self, theta: Floats) -> tuple[Floats, Floats]:
        """φ and ρ."""
        phi = self.resolution * SD.value(theta)
        return phi, np.sqrt(phi**2 @ self.rivals.astype(float) + 1e-300)[..., None]

    def _theta(self, phi: Floats) -> Floats:
        return SD.coordinate(phi / self.resolution)

    def _residual(self, angle: Floats, least: float) -> Floats:
        return np.maximum(np.cos(angle) ** 2 + self.floor, least)
