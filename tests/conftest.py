import os

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from streamscale.cli.main import cli as command_line

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    """Runs a command line, checks its exit status, and gives its result."""

    def invoke(*args, status=0, input=None):
        result = CliRunner().invoke(
            command_line, list(map(str, args)), input=input, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def small_pages(monkeypatch):
    """Sends small test files down the paths that long row groups take."""
    monkeypatch.setattr("streamscale.parquet.columns.PAGE_PATH_ROWS", 4000)
    monkeypatch.setattr("streamscale.parquet.counting._LEAST_VALUES", 0)
