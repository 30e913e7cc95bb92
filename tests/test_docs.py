"""The docs' examples run, and the docs name every setting."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from zoo.agents import AGENTS, BASELINES
from zoo.config.defaults import defaults
from zoo.reports.curves import read_curves

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(python|sh)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "languages"),
    [
        ("README.md", ["python"]),
        ("docs/usage.md", ["python"]),
        ("docs/own-agents.md", ["python", "sh"]),
        ("docs/architectures.md", ["sh"]),
        ("docs/export.md", ["python", "sh"]),
    ],
)
def test_the_examples_run(page, languages):
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, title, code in BLOCK.findall((ROOT / page).read_text()):
        if title:
            Path(title).write_text(code)
        elif language in languages:
            program = [sys.executable, "-c"] if language == "python" else ["bash", "-ec"]
            result = subprocess.run([*program, code], env=variables, capture_output=True, text=True)
            assert (result.returncode, result.stderr) == (0, "")
    assert list(Path("runs").glob("*/*.pt"))


def test_every_agent_and_setting_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    settings = {key for agent in AGENTS for kind in (True, False) for key in defaults(agent, kind)}
    settings |= {key for agent in BASELINES for key in defaults(agent, False)}
    assert not [name for name in [*AGENTS, *BASELINES, *settings] if f"`{name}`" not in text]


def test_the_results_page_has_the_figures_of_the_stored_tables():
    printed = subprocess.check_output([sys.executable, ROOT / "results" / "claims.py"], text=True)
    lines = (ROOT / "docs" / "results.md").read_text().splitlines()
    assert "holds" in printed and not set(printed.splitlines()) - set(lines)


@pytest.mark.parametrize("table", sorted(ROOT.glob("results/*-curves.csv")), ids=lambda t: t.name)
def test_the_stored_curves_are_whole_and_a_report_reads_them(table):
    runs = read_curves(table)
    assert len(runs) >= 3 and all(run.finished for run in runs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert not [target for target in targets if not (page.parent / target).exists()]
