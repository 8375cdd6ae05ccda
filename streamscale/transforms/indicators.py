"""Judges from a sample whether one column is raw or scaled. docs/scaled-once.md explains how."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamscale.core.errors import InputError
from streamscale.sources.sampling import Sample, as_numbers
from streamscale.statistics.moments import Moments
from streamscale.transforms.base import Transform
from streamscale.transforms.fitted import Fitted
from streamscale.transforms.number import NumberTransform

LEAST_ROWS = 20  # fewer cannot tell
INDICATORS = 8  # the columns whose values are looked at
_CANDIDATES = 256  # the columns that they are chosen from
_TELLING = 0.5  # the least contrast of a column that is looked at
# Distances are roughly in standard deviations; see `_Profile.distance`.
_NEAR = 2.0  # at most this far from the form that a column is in
_FAR = 2.5  # at least this far from the other form
SURE = 4.0  # the columns' margins together, below which drift could explain them


class _Profile(NamedTuple):
    """A column of the training data, in raw or in scaled units."""

    mean: float
    std: float
    low: float
    high: float

    @property
    def is_usable(self) -> bool:
        return 0 < self.std < math.inf and self.low < self.high

    def outside(self, values: np.ndarray) -> float:
        """The fraction of values where the training data has none, or by Markov's bound few."""
        mean, std, low, high = self
        slack = 1e-3 * min(std, mean - low, high - mean) + 1e-6 * abs(std)
        beyond = np.count_nonzero((values < low - slack) | (values > high + slack))
        # At most a quarter lies four times as far from either end as the mean does.
        far_above = np.count_nonzero(values > low + 4 * (mean - low))
        far_below = np.count_nonzero(values < high - 4 * (high - mean))
        return max(beyond / len(values), max(far_above, far_below) / len(values) - 0.25)

    def distance(self, values: np.ndarray, outside: float, is_varied: bool) -> float:
        """The sum of the mean's shift in standard deviations, the spread's change in doublings,
        and 5 times the fraction outside, each less what chance would explain."""
        mean, std, low, high = self
        count, noise = len(values), len(values) ** -0.5
        units = np.minimum(np.maximum(values, low - 3 * std), high + 3 * std)
        units -= mean
        units /= std
        shift = float(units.sum()) / count
        doublings = math.log2(max(float(units @ units) / count - shift * shift, 1e-12)) / 2
        short_tail, long_tail = sorted([(mean - low) / std, (high - mean) / std])
        if doublings < 0 and (not is_varied or count < short_tail**3 / 4):
            doublings = 0  # the rare values that make up the spread may be missing by chance
        moved = max(abs(shift) - 2 * noise, 0)
        stretched = max(abs(doublings) - math.log2(1 + long_tail * noise), 0)
        return moved + stretched + 5 * max(outside - noise / 2, 0)


class Indicator(NamedTuple):
    """A feature that looks different raw and scaled."""

    source: Transform
    feature: int
    # Its value map. Without one, raw values are scaled first, and held to the scaled profile.
    column: NumberTransform | None
    raw: _Profile
    scaled: _Profile
    ranges: list[list[float]]  # raw, then scaled, with the tails that a profile may lack

    @classmethod
    def of(cls, source: Transform, feature: int, column: Transform | Moments) -> "Indicator | None":
        if isinstance(column, Moments):
            both = _Profile(column.mean, column.std(0) or 0.0, column.min, column.max)
            ranges = [[both.low, both.high]] * 2
            return cls(source, feature, None, both, both, ranges) if both.is_usable else None
        assert isinstance(column, NumberTransform)
        moments, sketch, profiles = column.summary.moments, column.summary.sketch, []
        std, ends = moments.std(0) or 0.0, (moments.min, moments.max)
        if std < 1e-13 * abs(column.origin):  # a float64 sample cannot tell these values apart
            return None
        mean, *scaled_ends = column.to_scaled(moments.mean, *ends).tolist()
        if sketch is not None:  # without the tails, which a sample would miss
            points = sketch.quantiles(np.linspace(0.005, 0.995, 100))
            for form in (points, column.to_scaled(*points)):
                profiles.append(_Profile(*map(float, (form.mean(), form.std(), *form[[0, -1]]))))
        elif line := column.map.affine:
            scaled = _Profile(mean, std * (line.stretch / line.divisor), *scaled_ends)
            profiles = [_Profile(moments.mean, std, *ends), scaled]
        elif column.gives_z_scores and (
            ends[1] - ends[0] < 1 or np.abs(column.to_raw(np.array([-1.0, 1.0]))).max() > 4
        ):
            # Otherwise most raw values are like z-scores, whatever outliers do to the moments.
            profiles = [_Profile(moments.mean, std, *ends), _Profile(0.0, 1.0, *scaled_ends)]
        if not (profiles and all(profile.is_usable for profile in profiles)):
            return None
        return cls(source, feature, column, profiles[0], profiles[1], [list(ends), scaled_ends])

    @property
    def is_plain(self) -> bool:
        return self.source is self.column

    @property
    def contrast(self) -> float:
        """How far scaling moves the column. Where only a sample can tell, enough to look."""
        if self.column is None:
            return 2 * _TELLING
        raw, scaled = self.raw, self.scaled
        shift = abs(raw.mean - scaled.mean) / min(raw.std, scaled.std)
        return shift + abs(math.log2(raw.std) - math.log2(scaled.std))

    def _forms(self, sample: Sample) -> Sequence[np.ndarray]:
        """The usable values, to be held to the raw profile and to the scaled one."""
        source, column = self.source, self.column
        if self.is_plain:
            values = as_numbers(sample(source.name))
        else:
            # A sample's columns start at one row, but may end at different ones.
            rows = min(len(sample(name)) for name in source.inputs)
            values = self._feature(sample, rows, is_scaled=True)
        is_usable = np.isfinite(values)
        if column is None:
            is_usable &= np.isfinite(as_raw := self._feature(sample, rows, is_scaled=False))
            return as_raw[is_usable], values[is_usable].astype(np.float64)
        values = values[is_usable].astype(np.float64, copy=False)
        if column.fill is not None:  # filled values are not among the training statistics
            filled = column.map.apply(np.array([column.fill]))[0]
            values = values[np.abs(values - filled) > 1e-6 * max(abs(filled), self.scaled.std)]
        return values, values

    def _feature(self, sample: Sample, rows: int, is_scaled: bool) -> np.ndarray:
        columns = [sample(name)[:rows] for name in self.source.feature_sources(is_scaled)]
        for name, column in zip(self.source.inputs, columns, strict=False):
            self.source.read_type(name, column.type, "")
        return self.source.feature_values(columns, is_scaled, Counter())[self.feature]

    def vote(self, sample: Sample, expects_scaled: bool) -> float | None:
        """The margin against the expected form; below 0 for it, 0 for neither, None for no say."""
        try:
            forms = self._forms(sample)
        except (InputError, KeyError):  # the job itself reports a column that it needs
            return None
        ordered = np.sort(values := forms[True])
        distinct = 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))
        if len(values) < LEAST_ROWS or distinct == 1:
            return None
        expected, other = (self.scaled, self.raw) if expects_scaled else (self.raw, self.scaled)
        as_expected, as_other = forms[expects_scaled], forms[not expects_scaled]
        with np.errstate(all="ignore"):
            is_varied, outside_other = distinct >= 16, other.outside(as_other)
            from_expected = expected.distance(as_expected, expected.outside(as_expected), is_varied)
            from_other = other.distance(as_other, outside_other, is_varied)
            if from_expected <= _NEAR and from_other - 3 * from_expected >= _FAR:
                return None if self._is_run_within(sample, not expects_scaled) else -1
            if self._were_integers(values, from_expected if expects_scaled else from_other):
                return -1 if expects_scaled else SURE
            margin = from_expected - 3 * from_other
            if from_other > _NEAR or outside_other > 0.25 or margin < _FAR:
                return None if min(from_expected, from_other) <= _NEAR else 0
            return None if self._is_run_within(sample, expects_scaled) else margin

    def _is_run_within(self, sample: Sample, scaled: bool) -> bool:
        """A run of sorted data, or of a time series, can lie anywhere within a form's range."""
        # Clipping would bring any value within the range.
        values = self._replace(source=self.source.unclipped())._forms(sample)[scaled]
        low, high = self.ranges[scaled]
        inside = np.count_nonzero((values >= low) & (values <= high))
        if len(values) >= 100 and inside < 0.8 * len(values):  # a short run may stray outside
            return False
        steps = np.diff(values)
        return bool(steps @ steps < len(values) * values.var())

    def _were_integers(self, values: np.ndarray, from_scaled: float) -> bool:
        """Whether these are fractions that the inverse turns into the column's whole numbers."""
        column, raw = self.column, self.raw
        if not column or "int" not in column.raw_type or not column.map.affine:
            return False
        if max(-raw.low, raw.high) > 1e9 or np.mean(values != np.rint(values)) < 0.5:
            return False
        if from_scaled > 0.5 and _are_whole(100 * values):  # halves and tenths may be raw
            return False
        return _are_whole(column.to_raw(values)) and self.scaled.outside(values) < 0.1


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.abs(values - np.rint(values)).max() < 1e-3)


def indicators_of(scaler: Fitted) -> list[Indicator]:
    """The features that scaling moves the most, worked out once and kept with the scaler."""
    cache = vars(scaler)
    if "_indicators" not in cache:
        features: list[tuple[Transform, int, Transform | Moments]]
        features = [(t, 0, t) for t in scaler.scaled_numbers.values()]
        features += [(t, *each) for t in scaler.transforms for each in enumerate(t.telltales)]
        with np.errstate(all="ignore"):
            found = [Indicator.of(*one) for one in features[:: len(features) // _CANDIDATES + 1]]
        telling = [indicator for indicator in found if indicator and indicator.contrast > _TELLING]
        cache["_indicators"] = sorted(telling, key=lambda one: -one.contrast)[:INDICATORS]
    return cache["_indicators"]
