"""Takes any one column chunk through pyarrow and back, with its values and levels unchanged.

The chunk is read under a schema without annotations, which keeps only the steps that have levels.
So logical types that Arrow lacks, and old forms of lists and maps, need no care.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pyarrow as pa

from streamscale.core.tuning import Tuning
from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.decode import decode
from streamscale.parquet.encode import repeats
from streamscale.parquet.footer import footer_of
from streamscale.parquet.groups import OpenGroup
from streamscale.parquet.outline import Outline
from streamscale.parquet.page_writer import PageWriter
from streamscale.parquet.pages import codecs, read_pages, slicer
from streamscale.parquet.restore import leaves_in, physical_type


@lru_cache(maxsize=4)
def schema_leaves(outline: Outline) -> list[Any]:
    return [leaf for elements in outline.elements_of.values() for leaf in leaves_in(elements)]


@lru_cache(maxsize=64)
def _leaf_outline(outline: Outline, place: int) -> Outline:
    leaf = schema_leaves(outline)[place]
    *groups, last = leaf.levels or [s.REQUIRED]
    kind, length = physical_type(leaf.element)
    elements = [
        s.make(s.Element, name=b"schema", children=1),
        *(s.make(s.Element, name=b"v", repetition=step, children=1) for step in groups),
        s.make(s.Element, name=b"v", repetition=last, type=kind, length=length),
    ]
    return Outline(outline.version, tuple(map(s.encode, elements)), outline.bare.tail_bytes)


def batch_rows(group: Any, place: int, tuning: Tuning) -> int:
    meta = group.chunks[place].meta
    size = max(meta.plain_size, 8 * meta.values, 1)
    return max(1, min(tuning.reencode_rows, group.rows * tuning.batch_bytes // size))


def decode_leaf(at: OpenGroup, place: int, tuning: Tuning) -> Iterator[pa.RecordBatch]:
    """Batches of one column, in its physical type."""
    source, footer, _, group = at
    chunk = group.chunks[place]
    size, outline = chunk.meta.plain_size, _leaf_outline(footer.outline, place)
    meta = s.make(s.ChunkMeta, **vars(chunk.meta) | {"statistics": None})
    meta.type = physical_type(schema_leaves(footer.outline)[place].element)[0]
    chunks = [s.make(s.Chunk, offset=0, meta=meta)]
    alone = s.encode(s.make(s.RowGroup, chunks=chunks, plain_size=size, rows=group.rows))
    footer = footer._replace(
        outline=outline, groups=[alone], group_rows=[group.rows], group_bytes=[size]
    )
    return decode(source, footer, [0], ["v"], batch_rows(group, place, tuning))


class Splicer:
    """Writes a column chunk of `rows` rows from batches of one column, which pyarrow encodes."""

    def __init__(self, out: Assembler, codec: int, rows: int) -> None:
        self._writer, self._rows = PageWriter(out, codecs.numbered(codec)), rows
        self._encodings: set[int] = set()
        self._values = 0

    def write(self, batch: pa.RecordBatch) -> None:
        import pyarrow.parquet as pq

        if not batch.num_rows:
            return
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.Table.from_batches([batch]),
            sink,
            row_group_size=batch.num_rows,
            # A chunk has at most one dictionary, so only one that is encoded at once gets it.
            use_dictionary=batch.num_rows == self._rows and repeats(batch.column(0)),
            data_page_version="1.0",  # under an old writer's name, readers misread V2's flags
            compression="none",
            write_statistics=False,
            store_schema=False,
        )
        footer = footer_of(content := sink.getvalue())
        meta = footer.group(0).chunks[0].meta
        self._encodings.update(meta.encodings)
        self._values += meta.values
        for page in read_pages(slicer(content), *footer.span(meta)):
            self._writer.carry(page, codecs.numbered(0))

    def close(self, meta: Any) -> None:
        self._writer.close(meta)
        meta.values, meta.encodings = self._values, sorted(self._encodings)
        meta.encoding_counts = None
