"""What an output table holds: the columns that are read, and what becomes of each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError
from streamscale.core.rewrites import Keyed, Rewrite, dropped
from streamscale.engine.labels import with_label_column
from streamscale.parquet import int96
from streamscale.parquet.metadata import undescribed
from streamscale.parquet.retype import rearranged_schema, retyped_schema
from streamscale.publish.target import Target
from streamscale.sources.folder_keys import constant_keys, key_rows
from streamscale.sources.mark import Mark
from streamscale.sources.schemas import check_names
from streamscale.sources.snapshot import Snapshot

_LEAST_STEP = 1024  # rows


def stored_columns(snapshot: Snapshot, target: Target) -> list[str]:
    """A folder keeps its partition keys as folders; in one file they become columns."""
    in_folders = snapshot.folder_keys if target.kind == "folder" else ()
    return [name for name in snapshot.fields if name not in in_folders]


@dataclass(frozen=True)
class Recipe:
    """The columns of an output, and how they come from the input's."""

    reads: pa.Schema
    stored: list[str]  # those of `reads` that the output would hold if nothing were rewritten
    names: list[str]  # the output's columns
    maps: Mapping[str, arrays.ValueMap]  # the rewrites that map one column from value to value
    others: Sequence[Rewrite]
    mark: Mark
    compression: str | None  # None keeps the input's
    is_new_table: bool  # one that the input's metadata does not describe
    by_folder: Sequence[Keyed]  # those of `maps` that a folder's keys choose; see `within`
    folder_keys: pa.Schema
    label_column: str | None  # one of `reads` that is made of a pandas RangeIndex

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        target: Target,
        rewrites: Sequence[Rewrite],
        mark: Mark,
        compression: str | None,
        only: list[str] | None = None,
    ) -> "Recipe":
        """With `only`, the output is a new table: those columns, then the rewrites' outputs."""
        is_new, labels = only is not None, None
        if only is None or only == stored_columns(snapshot, target):
            snapshot, labels = with_label_column(snapshot, target)
            only = stored_columns(snapshot, target) if is_new else None
        maps, others, by_folder, constant = {}, [], [], constant_keys(snapshot)
        for rewrite in rewrites:
            first, mapping = rewrite.inputs[0], rewrite.value_map
            if first in snapshot.keys and not rewrite.keeps_input:
                raise InputError(
                    f"{snapshot.name}: {first!r} is a partition key, which names folders and "
                    "cannot be scaled."
                )
            is_in_place = not rewrite.keeps_input and first not in maps
            if mapping and is_in_place and rewrite.outputs[0].name == first:
                maps[first] = mapping
            elif isinstance(rewrite, Keyed) and constant.issuperset(rewrite.inputs[1:]):
                maps[first] = rewrite.choose([pa.nulls(1)] * len(rewrite.inputs[1:]))[0]
                by_folder.append(rewrite)
            else:
                others.append(rewrite)
        stored = stored_columns(snapshot, target) if only is None else only
        if only is None:  # Iceberg's files hold the keys too, which a folder leaves to its names
            held = (k for k in snapshot.folder_keys if k not in constant and k not in stored)
            others += map(dropped, held)
        inputs = [name for rewrite in others for name in rewrite.inputs]
        fields = {field.name: field for field in snapshot.select([*stored, *inputs])}
        fields |= {field.name: field for field in snapshot.numbers(maps)}
        standing: dict[str, list[str]] = {name: [] for name in snapshot.fields}
        standing |= {name: [name] for name in stored}
        for rewrite in others:
            if not rewrite.keeps_input and rewrite.inputs[0] not in maps:
                standing[rewrite.inputs[0]] = []
        added: list[str] = []
        for rewrite in sorted(others, key=lambda rewrite: rewrite.keeps_input):
            place = standing[rewrite.inputs[0]] if only is None else added
            place += [field.name for field in rewrite.outputs]
        names = [name for place in (*standing.values(), added) for name in place]
        check_names([*names, *snapshot.fields.keys() - stored & {*snapshot.keys}], "The output")
        from_folders = {key: fields[key].type for key in constant.intersection(stored)}
        metadata = undescribed(snapshot.schema.metadata or {}, from_folders)
        metadata = {key: value for key, value in metadata.items() if key not in snapshot.disputed}
        reads = pa.schema(fields.values(), metadata)
        mark = mark.after(snapshot.mark.splits)
        keys = snapshot.select(dict.fromkeys(k for one in by_folder for k in one.inputs[1:]))
        return cls(
            reads, stored, names, maps, others, mark, compression, is_new, by_folder, keys, labels
        )

    def within(self, folders: str) -> tuple["Recipe", list[Keyed]]:
        """The recipe for the rows under these folders, and the maps that would count some."""
        row, maps, counting = key_rows(self.folder_keys, [folders]), dict(self.maps), []
        columns = dict(zip(row.schema.names, row.columns, strict=True))
        for one in self.by_folder:
            maps[one.inputs[0]], counts = one.choose([columns[key] for key in one.inputs[1:]])
            counting += [one] * counts
        return replace(self, maps=maps), counting

    @cached_property
    def made(self) -> pa.Schema:
        """The outputs of `others`."""
        return pa.schema([field for rewrite in self.others for field in rewrite.outputs])

    @cached_property
    def inputs(self) -> pa.Schema:
        """The columns that `others` read."""
        names = dict.fromkeys(name for rewrite in self.others for name in rewrite.inputs)
        return pa.schema(map(self.reads.field, names))

    @cached_property
    def writes(self) -> pa.Schema:
        mapped = retyped_schema(self.reads, {name: m.type for name, m in self.maps.items()})
        return rearranged_schema(mapped, self.names, self.made)

    @cached_property
    def carried(self) -> frozenset[str]:
        """The columns that come through unchanged."""
        return frozenset(self.names).difference(self.maps, self.made.names)

    @cached_property
    def approximate(self) -> frozenset[str]:
        """The columns that may be rounded where files hold them as integers and as floats."""
        return frozenset(self.reads.names) - self.carried

    def in_steps(self, batches: Iterable[pa.RecordBatch], most: int) -> Iterator[pa.RecordBatch]:
        """Batches so short that the numbers made of each take about `most` bytes at most."""
        size = sum(kind.byte_width for kind in self.made.types if kind in arrays.DTYPES)
        step = max(most // (size or 1), _LEAST_STEP)
        for batch in batches:
            if len(batch) <= step:
                yield batch
            else:
                yield from (batch.slice(start, step) for start in range(0, len(batch), step))

    def make(self, batch: pa.RecordBatch, counts: Counter[str]) -> list[pa.Array]:
        """The columns of `made`. An input that is also carried may come in its file's type."""
        inputs = {f.name: int96.as_times(batch.column(f.name), f.type)[0] for f in self.inputs}
        made = (one.apply([inputs[name] for name in one.inputs], counts) for one in self.others)
        return [column for columns in made for column in columns]

    def apply(self, batch: pa.RecordBatch, counts: Counter[str]) -> list[pa.Array]:
        """The output's columns."""
        new = dict(zip(self.made.names, self.make(batch, counts), strict=True))
        new |= {name: arrays.map_array(batch.column(name), m) for name, m in self.maps.items()}
        return [new[name] if name in new else batch.column(name) for name in self.names]
