"""A scikit-learn transformer. scikit-learn is needed only by those who import this module."""

import glob
import warnings
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streamscale.api.scaling import fit
from streamscale.core.errors import StreamscaleWarning
from streamscale.options import FitOptions
from streamscale.options.methods import METHODS
from streamscale.pipeline.encoding import NEVER_REPEATS
from streamscale.pipeline.merge import combine
from streamscale.sources.frames import (
    FRAME,
    array_names,
    converted,
    library_of,
    mark_in,
    to_table,
    unmasked,
)
from streamscale.storage.documents import Address
from streamscale.transforms.in_memory import FrameScaler
from streamscale.transforms.registry import transform_class
from streamscale.transforms.scaled_check import Evidence
from streamscale.transforms.scaler import Scaler, as_scaler

_ACCEPTED = {"dtype": (np.float64, np.float32), "ensure_all_finite": "allow-nan"}


def _takes_text(scaler: Scaler) -> bool:
    return bool(scaler.encoders) or len(scaler.numeric_inputs) < len(scaler.inputs)


def _fits_floats(column: pa.ChunkedArray) -> bool:
    if pa.types.is_integer(column.type):
        return all(abs(end or 0) <= 2**53 for end in pc.min_max(column).as_py().values())
    return pa.types.is_floating(column.type) or column.type == pa.bool_()


def _mixed_table(data: Any, names: list[str]) -> pa.Table:
    """A frame or an array of objects, each of whose columns keeps its type, under these names."""
    if library_of(data) in ("pandas", "polars", "pyarrow"):
        table = to_table(data).select(range(data.shape[1]))  # without pandas' index
        if sorted(table.column_names) == sorted(names):
            table = table.select(names)
    else:
        matrix = check_array(np.asarray(data, object), dtype=None, ensure_all_finite=False)
        columns = [converted(column, True) for column in matrix.T]
        table = pa.table(columns, array_names(len(columns)))
    if (width := table.num_columns) != len(names):
        raise ValueError(f"X has {width} columns, but StreamScaler expects {len(names)}.")
    return table.rename_columns(names).replace_schema_metadata()


class StreamScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Scales every column by the options of `streamscale.fit`; `ddof=0` matches scikit-learn.

    Given `scaler`, a Scaler or its path, `fit` learns only the input's columns. That scaler's are
    scaled, by name or for an array in its order, and the others pass through. `raw` and
    `already_scaled` say which form the input is in, where its values mislead.

    With `encode` or `by`, the input may hold text. A column that passes through, such as a date
    beside its calendar columns, then makes the output an array of objects.
    """

    def __init__(
        self,
        method: Any = "standard",
        *,
        ddof: int = 1,
        range: tuple[float, float] | None = None,
        clip: bool = False,
        clip_quantiles: tuple[float, float] | None = None,
        fill: Any = None,
        flag_missing: Any = None,
        by: Any = None,
        encode: Any = None,
        min_count: int | None = None,
        max_categories: int | None = None,
        buckets: int | None = None,
        scaler: Scaler | Address | None = None,
        raw: bool = False,
        already_scaled: bool = False,
    ) -> None:
        self.method, self.ddof, self.range, self.clip, self.fill = method, ddof, range, clip, fill
        self.clip_quantiles, self.flag_missing, self.by = clip_quantiles, flag_missing, by
        self.encode, self.buckets = encode, buckets
        self.min_count, self.max_categories = min_count, max_categories
        self.scaler, self.raw, self.already_scaled = scaler, raw, already_scaled

    @classmethod
    def from_scaler(
        cls, scaler: Scaler | Address, *, raw: bool = False, already_scaled: bool = False
    ) -> "StreamScaler":
        """A transformer that is ready for data with just this scaler's columns."""
        wrapper = cls(scaler=scaler, raw=raw, already_scaled=already_scaled)
        wrapper.scaler_ = as_scaler(scaler)
        wrapper.feature_names_in_ = np.array(wrapper.scaler_.inputs, object)
        wrapper.n_features_in_ = len(wrapper.feature_names_in_)
        return wrapper

    def _matrix(self, data: Any, reset: bool) -> np.ndarray:
        return validate_data(self, unmasked(data), reset=reset, **_ACCEPTED)

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", array_names(self.n_features_in_)))

    def _table(self, data: Any, reset: bool, has_text: bool) -> pa.Table:
        if not has_text:
            return to_table(self._matrix(data, reset), self._names())
        validate_data(self, data, reset=reset, skip_check_array=True)
        return _mixed_table(data, self._names())

    def _fitted_on(self, data: Any, reset: bool, **changed: Any) -> Scaler:
        given = ((option.name, getattr(self, option.name, None)) for option in fields(FitOptions))
        options = {name: value for name, value in given if value is not None} | changed
        return fit(self._table(data, reset, bool(self.encode or self.by)), columns="*", **options)

    def _fitted_on_batch(self, data: Any, before: Scaler | None) -> Scaler:
        """Values that never repeat in one batch may well do so over many."""
        batch, left = self._fitted_on(data, before is None), before.left if before else {}
        unique = [n for n, why in batch.left.items() if why == NEVER_REPEATS != left.get(n)]
        if not unique:
            return batch
        rules = batch.fitting.encode_rules
        method = [method for pattern, method in rules if not pattern][-1]
        named = [*batch.fitting.encode, *(f"{glob.escape(name)}={method}" for name in unique)]
        return replace(self._fitted_on(data, False, encode=named), fitting=batch.fitting)

    def fit(self, X: Any, y: Any = None) -> "StreamScaler":
        if self.scaler is None:
            self.scaler_ = self._fitted_on(X, reset=True)
            return self
        scaler = as_scaler(self.scaler)
        self._table(X, reset=True, has_text=_takes_text(scaler))
        self.scaler_ = scaler
        return self

    def _merges(self) -> bool:
        is_named = isinstance(self.method, str) and self.method in METHODS
        merges = not is_named or transform_class(self.method).merges
        return merges and self.scaler is None and self.clip_quantiles is None

    @available_if(_merges)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any = None) -> "StreamScaler":
        before = getattr(self, "scaler_", None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", StreamscaleWarning)  # a batch is not the data
            batch = self._fitted_on_batch(X, before)
        merged = combine([before, batch], ["the data so far", "this batch"]) if before else batch
        self.scaler_ = replace(merged, sources=())
        return self

    def _apply(self, data: Any, inverse: bool) -> np.ndarray:
        check_is_fitted(self)
        names, encodes = self._names(), bool(self.encode) or _takes_text(self.scaler_)
        raw = not inverse and self.raw  # it speaks of what `transform` takes, not of what it gave
        scale = FrameScaler(self.scaler_, inverse, None, raw, self.already_scaled)
        if isinstance(data, pa.Table | pa.RecordBatch):
            scale.must_change(Evidence(FRAME, mark_in(data.schema), None))
        if encodes:
            return self._encoded(data, scale)
        if (inverse or self.already_scaled) and not self.scaler_.is_one_to_one:
            names = self._output_names(names)
            matrix = check_array(unmasked(data), **_ACCEPTED)
        else:
            with warnings.catch_warnings():
                if inverse:  # what `transform` gave has no names
                    warnings.filterwarnings("ignore", "X does not have valid feature names")
                matrix = self._matrix(data, reset=False)
        if not hasattr(self, "feature_names_in_") or self._names() == list(self.scaler_.inputs):
            return scale(matrix)
        table = replace(scale, dtype=matrix.dtype.name)(to_table(matrix, names))
        return np.column_stack([column.to_numpy() for column in table.columns])

    def _encoded(self, data: Any, scale: FrameScaler) -> np.ndarray:
        names, is_scaled = self._names(), scale.inverse or self.already_scaled
        if not is_scaled:
            validate_data(self, data, reset=False, skip_check_array=True)
        if not {t.name for t in self.scaler_.writers} <= set(names):
            names = self.scaler_.array_columns[False]
        table = scale(_mixed_table(data, self._output_names(names) if is_scaled else names))
        has_numbers = all(map(_fits_floats, table.columns))
        result = np.empty(table.shape, np.float64 if has_numbers else object)
        for index, column in enumerate(table.columns):
            result[:, index] = column.to_numpy() if has_numbers else column.to_pylist()
        return result

    def _output_names(self, names: list[str]) -> list[str]:
        """An array's columns have no names of the scaler's, and are its inputs in their order."""
        if {t.name for t in self.scaler_.writers} <= set(names):
            return self.scaler_.names_after(names)
        return names if self.scaler_.is_one_to_one else self.scaler_.array_columns[True]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = list(super().get_feature_names_out(input_features))
        return np.array(self._output_names(names), object)

    def transform(self, X: Any) -> np.ndarray:
        return self._apply(X, inverse=False)

    def inverse_transform(self, X: Any) -> np.ndarray:
        return self._apply(X, inverse=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
