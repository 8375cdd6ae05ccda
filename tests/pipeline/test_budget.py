"""A budget that is too small is refused with one that is enough."""

import re

import numpy as np
import pytest
from support import leftovers, mixed_table, write

import streamscale
from streamscale import UsageError
from streamscale.core.limits import MB
from streamscale.executors.resources import Demand
from streamscale.options import CsvOptions, RunOptions
from streamscale.pipeline.job import Job
from streamscale.sources.source import Source

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")


def needed(job, *arguments, **options):
    with pytest.raises(UsageError, match="too small") as refusal:
        job(*arguments, **options, memory="10MB")
    assert not leftovers()
    return int(re.search(r"at least (\d+)MB", str(refusal.value))[1])


def wide(columns, rows):
    return {
        f"x{i}": values for i, values in enumerate(np.random.default_rng(0).random((columns, rows)))
    }


@pytest.mark.parametrize(
    "options", [{}, {"test_fraction": 0.5}, {"target": "x0", "epochs": 1, "test_fraction": 0.5}]
)
def test_the_amount_that_a_wide_job_asks_for_is_accepted(options):
    narrow = needed(streamscale.run, write("narrow.parquet", wide(3, 20)), "out", **options)
    amount = needed(streamscale.run, write("wide.parquet", wide(1000, 20)), "out", **options)
    assert amount > narrow
    streamscale.run("wide.parquet", "out", memory=f"{amount}MB", **options)


def test_sketches_count_only_where_they_are_kept():
    path = write("in.parquet", wide(100, 5000))
    plain = needed(streamscale.fit, path)
    assert needed(streamscale.fit, path, method="robust") > plain + 50
    assert needed(streamscale.fit, path, clip_quantiles=(0.1, 0.9)) > plain + 50
    assert needed(streamscale.fit, path, fill={"x*": "median"}) > plain + 50
    assert needed(streamscale.fit, path, method={"x1": "robust"}) == plain


def test_a_sweep_counts_its_sketches_too():
    path = write("in.parquet", wide(100, 5000))
    plain = needed(streamscale.sweep, path, target="x0")
    assert needed(streamscale.sweep, path, target="x0", method="robust") > plain + 50


def test_a_large_page_counts_only_where_it_is_read():
    table = {"x": np.arange(1000.0), "note": [f"{row:05}" * 4000 for row in range(1000)]}
    path = write("in.parquet", table, use_dictionary=False, data_page_size=1 << 30)
    assert needed(streamscale.fit, path, columns=["x"]) == 210
    assert needed(streamscale.split, path, "out", test_fraction=0.5) >= 230


def test_a_demand_leaves_fewer_tasks_or_is_refused():
    source = Source(write("in.parquet", mixed_table(10)))
    with Job([source], CsvOptions(), RunOptions(workers=8, memory=1000 * MB)) as job:
        assert job.executor.slots == 8
        job.require(Demand(job=100 * MB, task=100 * MB))
        assert job.executor.slots == 4
        with pytest.raises(UsageError, match="at least 1160MB"):
            job.require(Demand(task=900 * MB))
