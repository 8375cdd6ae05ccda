"""Changes the types inside structs, lists and maps."""

from collections.abc import Callable

import pyarrow as pa

_LARGE = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A list view counts as a leaf, since Arrow cannot cast one."""

    def inner(child: pa.Field) -> pa.Field:
        return child.with_type(with_leaves(child.type, change))

    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field), kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), getattr(kind, "list_size", -1))
    return change(kind)


def without_views(kind: pa.DataType) -> pa.DataType:
    """A type for the same values, at any depth without the views that much of Arrow cannot take."""

    def large(leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(leaf):
            return pa.dictionary(leaf.index_type, large(leaf.value_type), leaf.ordered)
        return _LARGE.get(leaf, leaf)

    return with_leaves(kind, large)
