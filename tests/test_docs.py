"""The docs' examples run, and the docs name every setting."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, cli

from zoo.agents import AGENTS, BASELINES
from zoo.config import assembly, yamlfile
from zoo.config.defaults import defaults
from zoo.reports.curves import read_curves

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(python|sh|yaml)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "languages"),
    [
        ("README.md", ["python"]),
        ("docs/usage.md", ["python"]),
        ("docs/own-agents.md", ["python", "sh"]),
        ("docs/architectures.md", ["sh"]),
        ("docs/export.md", ["python", "sh"]),
        ("docs/deployment.md", ["python"]),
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
            assert result.returncode == 0, result.stderr
            # PyTorch says this where there is a CUDA toolkit and no GPU.
            said = re.sub(".*No CUDA runtime is found.*\n", "", result.stderr)
            assert not said or "zoo.attach" in code  # which says what it treats
    assert list(Path("runs").glob("*/*.pt"))


@pytest.mark.slow
def test_the_tutorial_runs_at_a_tiny_size(monkeypatch):
    short = {"task_steps": 250, "steps": 750, "warmup_steps": 240, "task_warmup_steps": 240}
    short |= {"eval_episodes": 1, "hidden_units": 8, "compile": False}
    usual = assembly.packaged_layers
    monkeypatch.setattr(assembly, "packaged_layers", lambda *given: [*usual(*given), short])
    for _, title, code in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if title:
            Path(title).write_text(code)
        for line in [] if title else code.splitlines():
            cli(*line.replace("--trials 12", "--trials 2").split()[1:])
    assert "Rewind" in Path("paper/table.tex").read_text()
    assert Path("paper/returns.pdf").exists() and Path("policy.onnx").exists()


def test_every_agent_and_setting_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    settings = {key for agent in AGENTS for kind in (True, False) for key in defaults(agent, kind)}
    settings |= {key for agent in BASELINES for key in defaults(agent, False)}
    assert not [name for name in [*AGENTS, *BASELINES, *settings] if f"`{name}`" not in text]


def documented_defaults():
    """The docs' tables of settings, as each one's page, key and default."""
    for page in PAGES:
        for table in re.findall(
            r"^\| \w+ \| default \|.*\n.*\n((?:\|.*\n)+)", page.read_text(), re.M
        ):
            for row in table.splitlines():
                keys, values = (cell.strip().split(", ") for cell in row.split("|")[1:3])
                for key, value in zip(keys, values * len(keys), strict=False):
                    yield page.name, key.strip("`"), value


def test_the_tables_of_settings_have_the_fields_defaults():
    real = {**defaults("sac", False), **defaults("r3-auto", False)}
    rows = list(documented_defaults())
    assert len(rows) > 60
    for page, key, words in rows:
        if key in ("steps", "replay_ratio"):  # Each family of environments has its own.
            continue
        value = yamlfile.parse(f"x: {re.sub('[`,]', '', words).replace('−', '-')}", page)["x"]
        if real[key] in (None, []):  # The docs say in words what stands in for it.
            assert isinstance(value, str), key
        else:
            assert value == real[key], key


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
