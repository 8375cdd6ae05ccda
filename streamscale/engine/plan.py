"""The write plan: an output table cut into parts, each with its route. It reads no data."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby, pairwise
from operator import attrgetter
from typing import Literal, NamedTuple

import pyarrow as pa

from streamscale.core.tuning import Tuning
from streamscale.engine.carry import Carriage, Carrier, geo_for, pandas_for
from streamscale.engine.fragments import Place
from streamscale.engine.labels import joined, part_labels, piece_labels
from streamscale.engine.recipe import Recipe
from streamscale.engine.routes import Choice
from streamscale.engine.sides import DividedPiece, divided
from streamscale.parquet.footer import outline_for
from streamscale.parquet.metadata import GEO, Labels, relabelled
from streamscale.parquet.outline import Outline
from streamscale.parquet.retype import ARROW_SCHEMA
from streamscale.publish.target import Target
from streamscale.sources.listing import STAGED
from streamscale.sources.snapshot import Piece, Shape, Snapshot, runs
from streamscale.storage import Location

_COPY, _MAP = Choice("copy", "unchanged"), Choice("map", "mapped from value to value")
_SPLICE, _TEXT = Choice("splice", "made from decoded inputs"), Choice("text", "the output is CSV")
_GATHER = Choice("gather", "many tiny row groups")
_SPLIT = Choice("split", "long row groups, whose rows lie on both sides")


class Part(NamedTuple):
    """Rows of one input file or of many short ones, which become a file or a fragment of one."""

    pieces: list[Piece]
    first_row: int
    locations: tuple[Location, ...]  # two for a split: of the training rows, and of the test rows
    choice: Choice  # "copy" goes chunk by chunk, and maps or splices the columns that change
    carriage: Carriage | None  # for "encode"
    bands: list[range]  # of column chunks, if several tasks share its one row group
    labels: Labels | None  # the pandas range of the file that it becomes, or is a fragment of
    piece_labels: list[Labels | None]  # for the recipe's label column
    leaves: range | None = None  # the band that this task writes
    places: tuple[Place, ...] = ()  # in shared drafts, instead of at `locations`

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def files(self) -> tuple[Location, ...]:
        return () if self.places else self.locations


class WritePlan(NamedTuple):
    recipe: Recipe
    target: Target
    compression: str  # of what is encoded anew
    tuning: Tuning
    shared: dict[bytes, bytes]  # replaces metadata in a file of several files' rows; b"" removes
    parts: list[Part]

    def restated(self, part: Part, outline: Outline) -> dict[bytes, bytes]:
        """What to replace in the metadata of a part's first file, to make it true of the output."""
        is_shared = self.target.kind != "folder" or part.pieces[0].file != part.pieces[-1].file
        shared = self.shared if is_shared else {}
        return shared | relabelled(outline.key_values | shared, part.labels)

    def routes(self, part: Part) -> dict[str, Choice]:
        """The route of each output column."""
        routes = dict.fromkeys(self.recipe.names, part.choice)
        if part.choice == _COPY:
            routes |= dict.fromkeys(self.recipe.maps, _MAP)
        if part.choice in (_COPY, _SPLIT):
            routes |= dict.fromkeys(self.recipe.made.names, _SPLICE)
        return routes


def _choice(shape: Shape | None, recipe: Recipe) -> Choice:
    """Whether a file's column chunks can go to a Parquet output as they are."""
    if recipe.is_new_table:
        return Choice("encode", "the output is a new table")
    if shape is None:
        return Choice("encode", "the input has no Parquet pages to copy")
    if shape.outline.understates_sizes:
        return Choice("encode", "an old writer understated the chunks' sizes")
    keys = set(recipe.reads.names).difference(recipe.stored)
    fields = [field for field in shape.schema if field.name not in keys]
    if [field.name for field in fields] != recipe.stored:
        return Choice("encode", "the file's columns are not the output's, or not in its order")
    for field, wanted in zip(fields, recipe.reads, strict=False):
        if field.nullable != wanted.nullable or (
            field.type != wanted.type and field.name in recipe.carried
        ):
            return Choice("encode", f"files differ in the type of {field.name!r}")
    return _COPY


def _choices(snapshot: Snapshot, recipe: Recipe, target: Target) -> dict[str, Choice]:
    """The route for each shape of file. The parts of one output file must all take the same."""
    keys = dict.fromkeys(piece.shape for piece in snapshot.pieces) or {"": None}
    if target.kind == "csv":
        return dict.fromkeys(keys, _TEXT)
    choices = {key: _choice(snapshot.shapes.get(key), recipe) for key in keys}
    bare = [key for key, s in snapshot.shapes.items() if ARROW_SCHEMA not in s.outline.key_values]
    is_mixed = recipe.made and 0 < len(bare) < len(snapshot.shapes)
    if is_mixed and outline_for(recipe.made).bare.schema.types != recipe.made.types:
        choices |= dict.fromkeys(bare, Choice("encode", "a new column's type needs Arrow's schema"))
    if target.kind == "folder" or len(choices) == 1:
        return choices
    if other := next((choice for choice in choices.values() if choice != _COPY), None):
        return dict.fromkeys(keys, other)
    first, *rest = (
        (one.tail.created_by, [(one.storage[name], one.notes.get(name)) for name in recipe.carried])
        for one in (shape.outline for shape in snapshot.shapes.values())
    )
    if any(storage != first for storage in rest):
        return dict.fromkeys(keys, Choice("encode", "files differ in writer or in storage"))
    return choices


def _for_rows(choice: Choice, pieces: list[Piece]) -> Choice:
    """The route of a part whose file would take `choice` if no rows were to be split off."""
    mixed = [piece.row_groups for piece in divided(pieces) if all(piece.counts)]
    if choice != _COPY or not mixed:
        return choice
    if all(stored and stored.has_long_groups for stored in mixed):
        return _SPLIT
    return Choice("encode", "short row groups, whose rows lie on both sides")


def _for_tiny_groups(pieces: list[Piece], recipe: Recipe, least_rows: int) -> Choice:
    if recipe.others:
        return Choice("encode", "tiny row groups get new columns")
    if sum(piece.rows for piece in pieces) < least_rows * _group_count(pieces):
        return Choice("encode", "row groups too tiny to walk their pages")
    return _GATHER


def _group_count(pieces: list[Piece]) -> int:
    return sum(len(stored.groups) for piece in pieces if (stored := piece.row_groups))


def _bands(pieces: list[Piece], fair_share: float, fragment_bytes: int) -> list[range]:
    """Bands of columns by which to share a row group that would keep the other workers idle."""
    stored, size = pieces[0].row_groups, pieces[0].size
    is_large = size > max(fair_share, 2 * fragment_bytes)
    if not (is_large and stored and len(pieces) == len(stored.groups) == 1):
        return []
    leaves = stored.leaf_count
    count = min(leaves, size // fragment_bytes, 2 + 300_000 // leaves)  # each parses the footer
    return [range(leaves * i // count, leaves * (i + 1) // count) for i in range(count)]


def _may_join(shape: Shape) -> bool:
    """Whether one file's metadata can stand for the rows of many.

    GeoParquet's holds a bounding box. Together, categories may outgrow a narrow index type, and
    fastparquet takes those of one row group for all.
    """
    outline = shape.outline
    indices = (kind.index_type for kind in shape.schema.types if pa.types.is_dictionary(kind))
    has_categories = outline.categories or outline.has_nested_dictionaries
    return not (
        GEO in outline.key_values or has_categories or any(i.bit_width < 32 for i in indices)
    )


def _packed(
    snapshot: Snapshot, most: int, may_gather: bool, labels: list[Labels | None]
) -> Iterator[tuple[list[Piece], bool]]:
    """The pieces of each part, and whether they are tiny row groups that it gathers."""
    tuning, pieces = snapshot.tuning, snapshot.pieces
    joinable = {key for key, shape in snapshot.shapes.items() if _may_join(shape)}

    def length(piece: Piece) -> Literal["long", "short", "tiny"]:
        stored = piece.row_groups
        if not (may_gather and stored and piece.shape in joinable):
            return "long"
        # A split has to repack the indices in any case, so it gains from longer groups too.
        least = tuning.page_rows if isinstance(piece, DividedPiece) else tuning.tiny_rows
        if piece.rows < min(least, tuning.piece_values // (4 * stored.leaf_count)) * len(
            stored.groups
        ):
            return "tiny"
        return "short" if piece.rows < tuning.page_rows else "long"

    def weight(piece: Piece) -> int:
        """A short file takes longer than its size says, and long tasks leave workers idle."""
        return max(piece.size, tuning.part_bytes[0] // tuning.gathered_groups)

    # A part has one range, so it ends where a named one does not go on.
    named = (one if one and one.name is not None else None for one in labels)
    ends = (not joined([a, b]) if a and b else a != b for a, b in pairwise(named))
    ranges = accumulate(ends, initial=0)
    for (*_, kind), [*stretch] in groupby(
        pieces, lambda p: (p.folders, p.shape, next(ranges), length(p))
    ):
        is_joined = kind != "long" and _group_count(stretch) >= tuning.gathered_groups
        by_file = (list(shared) for _, shared in groupby(stretch, lambda piece: piece.file))
        for shared in [stretch] if is_joined else by_file:
            for run in runs(shared, weight if kind == "short" else attrgetter("size"), most):
                yield run, is_joined and kind == "tiny"


def plan_write(
    snapshot: Snapshot,
    recipe: Recipe,
    target: Target,
    slots: int,
    roots: Sequence[Location],
) -> WritePlan:
    """Plan the parts, to be written below `roots`. None mixes two partitions."""
    tuning, size = snapshot.tuning, sum(piece.size for piece in snapshot.pieces)
    most = min(max(size // 32, tuning.part_bytes[0]), tuning.part_bytes[1])
    # New columns are gathered by encoding, which the parts of one file all do or none does.
    may_gather = target.kind == "folder" or not recipe.others
    of_pieces = piece_labels(snapshot)
    has_ranges = not (recipe.label_column or divided(snapshot.pieces[:1]))
    ranges = [labels if has_ranges else None for labels in of_pieces]
    packed = list(_packed(snapshot, most, may_gather, ranges)) or [([], False)]
    whole = None if target.kind == "folder" else joined(ranges)
    first_rows = accumulate((sum(piece.rows for piece in run) for run, _ in packed), initial=0)
    choices, is_folder = _choices(snapshot, recipe, target), target.kind == "folder"
    carrier = cache(lambda: Carrier(list(snapshot.shapes.values()), recipe))
    carriage = cache(lambda key, labels: carrier().carriage(snapshot.shapes.get(key), labels))
    digits, parts, end = max(5, len(str(len(packed) - 1))), [], 0
    for number, ((run, is_gathered), first_row) in enumerate(zip(packed, first_rows, strict=False)):
        shape, folders = (run[0].shape, run[0].folders) if run else ("", "")
        # DuckDB and Polars look into hidden folders, so a part gets its name only when published.
        name, folders = f"{STAGED}part-{number:0{digits}}", folders if is_folder else ""
        choice = choices[shape]
        if is_gathered and choice == _COPY:
            choice = _for_tiny_groups(run, recipe, tuning.joined_rows * is_folder)
        choice = _for_rows(choice, run)
        of_run = slice(end, end := end + len(run))
        labels = part_labels(snapshot, run, ranges[of_run]) if is_folder and has_ranges else whole
        carried = carriage(shape if is_folder else "", labels) if choice.route == "encode" else None
        may_share = choice in (_COPY, _SPLIT) and not recipe.others
        bands = _bands(run, size / slots, tuning.fragment_bytes) if may_share else []
        files = tuple(root / folders / name for root in roots)
        parts.append(Part(run, first_row, files, choice, carried, bands, labels, of_pieces[of_run]))
    shared = dict.fromkeys(sorted(snapshot.disputed), b"")
    if target.kind == "parquet" and len(shapes := snapshot.shapes.values()) > 1:
        shared |= geo_for(shapes, recipe) | pandas_for(shapes, recipe.reads, recipe)
    codec = recipe.compression or snapshot.compression
    return WritePlan(recipe, target, codec, tuning, shared, parts)
