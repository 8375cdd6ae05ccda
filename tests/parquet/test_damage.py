import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, leftovers, mixed_table, write

import streamscale
from streamscale.core import limits


@pytest.mark.parametrize(
    "damage", ["truncated", "emptied", "checksum of a scaled page", "checksum of a copied page"]
)
def test_a_damaged_file_among_good_ones_is_named_and_nothing_is_written(cli, damage):
    for number in range(3):
        table = {"x": np.arange(9000.0), "text": [f"row {n}" for n in range(9000)]}
        write(
            f"in/{number}.parquet",
            table,
            write_page_checksum=True,
            compression="none",
            use_dictionary=False,
            data_page_size=4096,
        )
    content = bytearray(Path("in/1.parquet").read_bytes())
    if "checksum" in damage:
        content[
            content.index(b"row 5000" if "copied" in damage else np.float64(5000).tobytes())
        ] ^= 1
    Path("in/1.parquet").write_bytes(
        {"truncated": content[:-30], "emptied": b""}.get(damage, content)
    )
    assert "in/1.parquet is damaged" in cli("run", "in", "-o", "out", status=1).stderr
    assert not Path("out").exists() and not leftovers()


def test_encrypted_files_are_refused_by_name():
    Path("secret.parquet").write_bytes(b"PARE" + bytes(40) + b"PARE")
    with pytest.raises(streamscale.StreamscaleError, match="secret.parquet is encrypted"):
        streamscale.fit("secret.parquet")


@pytest.mark.parametrize(
    ("limit", "value"), [("COLUMNS", 3), ("FOOTER_BYTES", 100), ("PAGE_BYTES", 100), ("NESTING", 1)]
)
def test_limits(monkeypatch, small_pages, limit, value):
    table = mixed_table(10_000).append_column(f"nested {limit}", pa.array([[[1]]] * 10_000))
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(streamscale.StreamscaleError, match=f"in.parquet.*limit of {value}"):
        streamscale.fit(write("in.parquet", table))


@pytest.mark.parametrize("seed", [0, 1])
def test_mutated_files_never_hang_crash_or_run_away_with_memory(seed):
    fuzz = [sys.executable, ROOT / "scripts/fuzz.py", "--seed", str(seed), "--cases", "500"]
    result = subprocess.run(fuzz, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(result.stdout.split()[0]) > 100  # the mutations did reach the readers


@pytest.mark.parametrize("bug", [TypeError, ValueError, KeyError, AttributeError, pa.ArrowInvalid])
@pytest.mark.parametrize(
    "place",
    [
        "sources.parquet_files._cut",
        "sources.parquet_files.conform",
        "parquet.numeric.NumberFormat.numbers",
        "parquet.bounds.Bounds.encoded",
        "core.spans.Span.batch",
        "core.arrays.in_blocks",
    ],
)
def test_a_bug_of_ours_does_not_blame_the_file(monkeypatch, small_pages, place, bug):
    def fail(*_):
        raise bug("ours")

    path = write("in.parquet", mixed_table(5000))
    monkeypatch.setattr(f"streamscale.{place}", fail)
    with pytest.raises(bug, match="ours"):
        streamscale.run(path, "out", test_fraction=0.1, workers=1)


@pytest.mark.parametrize("key", ["streamscale", "pandas", "ARROW:schema"])
def test_damaged_metadata_is_refused(key):
    scaler = streamscale.fit({"x": [1.0, 2.0]})
    table = pa.table({"x": [1.0, 2.0]})
    with pq.ParquetWriter("in.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({key: '{"columns": [7]}'})
    with pytest.raises(streamscale.StreamscaleError, match="is damaged"):
        streamscale.transform("in.parquet", scaler, "out")
