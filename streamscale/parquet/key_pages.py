"""Reads a chunk of text or integers as Arrow dictionary arrays, which share its dictionary."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.tuning import Tuning
from streamscale.parquet.blocks import BlockReader
from streamscale.parquet.groups import OpenGroup, numeric_chunk
from streamscale.parquet.pages import Unsupported, read_at
from streamscale.parquet.text import text_chunk


def key_parts(at: OpenGroup, name: str, rows: int, tuning: Tuning) -> Iterator[pa.Array]:
    """The rows in order, so many at a time. Raises `Unsupported` where the dictionary ends."""
    outline = at.footer.outline
    if is_text := name not in outline.numeric_names:
        chunk = text_chunk(at, name)
    else:
        leaf = outline.by_name[name].leaves.start
        chunk = numeric_chunk(partial(read_at, at.source), at.footer, at.group, leaf)
    reader = BlockReader(chunk, tuning._replace(block_rows=min(tuning.block_rows, rows)))
    if not len(reader.dictionary):
        raise Unsupported
    entries = reader.dictionary if is_text else arrays.from_numpy(reader.dictionary)
    kind = pa.dictionary(pa.int32(), entries.type)
    for block in reader:
        if not block.is_indexed:
            raise Unsupported
        indices, valid = block.values.astype(np.uint32, copy=False), None
        if block.valid is not None:
            valid, indices = arrays.slots(block.valid).view(bool), np.zeros(block.rows, np.uint32)
            indices[valid] = block.values
        buffers = arrays.from_numpy(indices, valid).buffers()
        yield pa.DictionaryArray.from_buffers(kind, block.rows, buffers, entries)
