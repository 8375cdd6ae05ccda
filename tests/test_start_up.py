"""What a process imports, and what must not depend on that."""

import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from support import write

import streamscale
from streamscale.options import DescentOptions, RunOptions, SplitOptions, TrainOptions


def printed(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).strip()


def test_importing_the_package_defines_no_option():
    assert (
        printed("import sys, streamscale; print('streamscale.options' in sys.modules)") == "False"
    )


def test_every_public_name_is_listed_and_loads():
    from streamscale.api import models, results, scaling

    assert {*models.__all__, *scaling.__all__, *results.HOMES} < set(dir(streamscale))
    assert all(getattr(streamscale, name) for name in streamscale.__all__)


def test_a_message_names_keywords_though_no_function_was_used():
    streamscale.fit({"x": [1.0, 2, 4]}).save("s.json")
    script = (
        "import streamscale\n"
        "try: streamscale.Scaler.load('s.json').transform({'x': [1]}, raw=True, inverse=True)\n"
        "except streamscale.UsageError as error: print(error)"
    )
    assert printed(script) == "inverse=True takes scaled data, so raw=True cannot apply."


def test_a_group_of_options_behaves_as_a_frozen_dataclass():
    split = SplitOptions(0.2, key="k")
    assert (
        repr(split) == "SplitOptions(test_fraction=0.2, key='k', split_seed=None, test_from=None)"
    )
    assert "secret" not in repr(RunOptions(scheduler="tcp://a:secret@host"))
    assert {split, pickle.loads(pickle.dumps(split))} == {SplitOptions(0.2, "k")}
    assert replace(split, key="j") == SplitOptions(0.2, "j") != split
    assert DescentOptions() != TrainOptions() and DescentOptions("huber", None, 2).l2 == 2
    with pytest.raises(FrozenInstanceError):
        split.key = "j"
    with pytest.raises(TypeError, match="keys"):
        SplitOptions(keys="k")


@pytest.mark.parametrize("option", ["encode='ordinal'", "test_fraction=0.2"])
def test_encoding_and_splitting_import_none_of_pyarrow_s_slow_modules(option):
    write("in.parquet", {"x": np.arange(40_000.0), "city": ["Oslo", "Rome"] * 20_000})
    script = (
        f"import sys, streamscale; streamscale.run('in.parquet', 'a', {option});"
        "print({'pyarrow.compute', 'pyarrow.fs'} & set(sys.modules))"
    )
    assert printed(script) == "set()"
