"""The package as users get it: from a wheel, and from a git URL."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, TINY, flags

pytestmark = pytest.mark.slow


def run(*words, **options):
    return subprocess.check_output([str(word) for word in words], text=True, **options)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_evaluates_and_adds_only_zoo(origin, tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", source)
        package = next(Path("dist").glob("*.whl"))
    else:
        author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "All"]):
            run("git", *words, cwd=source)
        package = f"git+file://{source}"
    # The new environment borrows the libraries of this one, but not its copy of the zoo.
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    packages = next(Path("venv/lib").glob("*/site-packages"))
    run(
        sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--prefix", "venv", "-I", package
    )
    assert {p.name for p in packages.iterdir() if p.suffix != ".dist-info"} == {"zoo"}
    (packages / "libraries.pth").write_text(str(Path(pytest.__file__).parents[1]))
    shutil.rmtree(source)

    python = "venv/bin/python"
    assert str(tmp_path) in run(python, "-c", "import zoo.agents; print(zoo.agents.__file__)")
    zoo = python, "venv/bin/zoo"
    run(*zoo, "train", "r3-init", "walker-run", *flags(**TINY, period=20), "--out", "run")
    assert json.loads(run(*zoo, "eval", "run", "--json"))["mean"] > 0
    assert "replay_ratio: 128" in run(*zoo, "config", "sac", "walker-run")
    assert "Wrote" in run(*zoo, "export", "sac", "-o", "sac.py")
