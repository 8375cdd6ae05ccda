"""GeoParquet metadata for one file that holds the rows of several."""

import json
from collections.abc import Container, Mapping
from typing import Any

from streamscale.core.errors import SchemaError
from streamscale.parquet.damage import METADATA_ERRORS, decoding
from streamscale.parquet.structs import blaming

_LONGITUDE_LATITUDE = "OGC:CRS84"  # the default, and what GeoParquet takes EPSG:4326 for


def _meaning(column: Mapping[str, Any]) -> dict[str, object]:
    """All that decides which place a value stands for."""
    crs = column.get("crs", _LONGITUDE_LATITUDE)
    if isinstance(crs, dict) and "id" in crs:  # the rest differs between versions of PROJ
        crs = "{authority}:{code}".format_map(crs["id"])
    return {
        "CRS": _LONGITUDE_LATITUDE if crs == "EPSG:4326" else crs,
        "encoding": column.get("encoding"),
        "kind of edges": column.get("edges", "planar"),
        "epoch": column.get("epoch"),
    }


def common_geo(stated: Mapping[str, bytes | None], kept: Container[str]) -> bytes | None:
    """What holds for the `kept` columns of all these files: a bounding box only if they agree."""
    if len(set(stated.values())) < 2:
        return next(iter(stated.values()), None)
    tables, meanings = {}, {}
    for file, content in stated.items():
        with blaming(file), decoding(METADATA_ERRORS):
            tables[file] = json.loads(content or '{"columns": {}}')
            meanings[file] = {n: _meaning(c) for n, c in tables[file]["columns"].items()}
    first_file, first = next(iter(tables.items()))
    columns: dict[str, Any] = {}
    for name in filter(kept.__contains__, {n: None for one in meanings.values() for n in one}):
        for file, found in meanings.items():
            one, other = meanings[first_file].get(name, {}), found.get(name, {})
            for what in (key for key in one | other if one.get(key) != other.get(key)):
                raise SchemaError(
                    f"Geometry column {name!r} does not have the same {what} in {first_file} and "
                    f"{file}. One file cannot hold both: write a folder."
                )
        each = [table["columns"][name] for table in tables.values()]
        agreed = {
            key: value
            for key, value in each[0].items()
            if key == "crs" or all(column.get(key) == value for column in each)
        }
        columns[name] = {"geometry_types": []} | agreed  # an empty list stands for any
    if not columns:
        return None
    primary = first.get("primary_column")
    primary = primary if primary in columns else next(iter(columns))
    return json.dumps(first | {"columns": columns, "primary_column": primary}).encode()
