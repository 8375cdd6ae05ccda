"""Blocks marked `sh` and `python` run here. Those marked `shell` install, or need a cluster."""

import os
import re
import subprocess
import sys
from pathlib import Path

import commands_page
import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page):
    Path("data").symlink_to(ROOT / "data")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    names = {}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
        else:
            command = ["bash", "-eo", "pipefail", "-c", code]
            result = subprocess.run(
                command, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_commands_page_is_what_help_says():
    assert (ROOT / "docs/commands.md").read_text() == commands_page.page()
