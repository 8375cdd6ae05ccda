"""How much memory Arrow data takes, as it is and once its dictionaries are expanded."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamscale.core import arrays

_OFFSETS = {pa.string(): "i4", pa.binary(): "i4", pa.large_string(): "i8", pa.large_binary(): "i8"}


def value_bytes(column: pa.Array) -> np.ndarray | None:
    """The length of each value, if the column holds text or bytes."""
    column = getattr(column, "storage", column)
    if pa.types.is_dictionary(column.type):
        lengths = value_bytes(column.dictionary)
        return None if lengths is None else lengths.take(arrays.slots(column.indices), mode="clip")
    if len(column) == column.null_count:
        return None
    if column.type in (pa.string_view(), pa.binary_view()):
        views = np.frombuffer(column.buffers()[1], "i4", 4 * len(column), 16 * column.offset)
        return views[::4] * arrays.validity(column)
    if column.type not in _OFFSETS:
        return None
    kind = np.dtype(_OFFSETS[column.type])
    start = column.offset * kind.itemsize
    return np.diff(np.frombuffer(column.buffers()[1], kind, len(column) + 1, start))


def dictionaries(columns: Iterable[pa.Array]) -> Iterator[pa.DictionaryArray]:
    """The dictionary arrays among these, at any depth."""
    for column in columns:
        column = getattr(column, "storage", column)
        if pa.types.is_dictionary(kind := column.type):
            yield column
        elif pa.types.is_struct(kind):
            yield from dictionaries(map(column.field, range(kind.num_fields)))
        elif kind.num_fields and hasattr(column, "values"):
            yield from dictionaries([column.values])


def held_bytes(batch: pa.RecordBatch) -> int:
    """Like `batch.nbytes`, which pyarrow 23 lacks for string views."""
    entries = (column.dictionary for column in dictionaries(batch.columns))
    return pa.ipc.get_record_batch_size(batch) + sum(e.get_total_buffer_size() for e in entries)


def _expanded_bytes(batch: pa.RecordBatch) -> int:
    lengths = map(value_bytes, dictionaries(batch.columns))
    return batch.get_total_buffer_size() + sum(int(n.sum()) for n in lengths if n is not None)


def gathered(batches: Iterable[pa.RecordBatch], rows: int, most: int) -> Iterator[pa.RecordBatch]:
    """Join short batches into ones of up to `rows` rows and about `most` expanded bytes."""
    held: list[pa.RecordBatch] = []
    held_rows = held_size = 0
    for batch in batches:
        size = _expanded_bytes(batch)
        if held and (held_rows + len(batch) > rows or held_size + size > most):
            yield _joined(held)
            held_rows = held_size = 0
        held.append(batch)
        held_rows, held_size = held_rows + len(batch), held_size + size
    if held:
        yield _joined(held)


def _joined(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join the batches and empty the list, so that they are freed before the whole is used."""
    batch = pa.concat_batches(held) if len(held) > 1 else held[0]
    held.clear()
    return batch
