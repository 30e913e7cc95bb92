"""Runs that released versions stored open, and go on as those versions would have.

`format1-every-method.tar.xz` was made by version 0.1.0. Beside each run it has `later.pt` and
`later.csv`: the networks and the interventions after that version had resumed the run.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, cli, refused, rows, saved

import zoo
from zoo.agents import METHOD_NAMES
from zoo.store.stored import StoredRun
from zoo.sweeps.sweep import status

STORED = ROOT / "tests" / "stored"
# Those of the release that wrote the archive
AGENTS = """sac sr-sac redo injection-actor injection-critic injection-both r3-init r3-new r3-redraw
r3-auto adalin layer-reset shrink-perturb l2-init wasserstein cbp""".split()  # noqa: SIM905
METHODS = list(dict.fromkeys(METHOD_NAMES.get(agent, agent) for agent in AGENTS))
UPGRADED = """from zoo.agents.method import Method

class Penalty(Method):
    def setup(self):
        self.anchors = {part.name: torch.zeros_like(part.network[0].weight) for part in self.chosen}

    def penalty(self, part):
        return (part.network[0].weight - self.anchors[part.name]).square().sum()
import torch
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(STORED / "format1-every-method.tar.xz", folder, filter="data")
    return folder


def copied(archive, name):
    return Path(shutil.copytree(archive / name, "run"))


def own_file(archive, name):
    return {"agent": archive / name} if name.endswith(".py") else {}


def assert_as_the_release(run):
    networks = torch.load(run / "later.pt", weights_only=True)
    ours = {part: saved(run)["agent"][part]["network"] for part in networks}
    torch.testing.assert_close(ours, networks, rtol=1e-3, atol=2e-5)
    ours, theirs = (pd.read_csv(run / name) for name in ("interventions.csv", "later.csv"))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-2, atol=1e-4)


def assert_evaluates_as_logged(run, **options):
    [found] = zoo.evaluate(run, **options)
    assert found == pytest.approx(float(rows(run)[-1]["return"]), rel=1e-4)


@pytest.mark.parametrize("name", sorted({*AGENTS, "rescale.py", "r3.py"} - {"r3-auto"}))
def test_an_agent_of_format_1_evaluates_and_goes_on_as_it_would_have(archive, name):
    run = copied(archive, f"agents/{name}")
    assert_evaluates_as_logged(run, **own_file(archive, name))
    assert_as_the_release(zoo.resume(run, steps=50, **own_file(archive, name)))
    assert saved(run)["format"] == 2
    assert_evaluates_as_logged(run)


@pytest.mark.parametrize("name", sorted({*METHODS, "rescale.py"} - {"r3-auto"}))
def test_a_classifier_of_format_1_goes_on_as_it_would_have(archive, name):
    run, data = copied(archive, f"methods/{name}"), archive / "images.npz"
    assert_as_the_release(zoo.resume(run, tasks=6, data=data, **own_file(archive, name)))


@pytest.mark.parametrize("kind", ["agents", "methods"])
def test_a_run_of_the_first_r3_auto_opens_whole_and_says_that_the_recipe_changes(
    archive, kind, capsys
):
    run = copied(archive, f"{kind}/r3-auto")
    data = {"data": archive / "images.npz"} if kind == "methods" else {}
    before, resets = saved(run)["agent"], rows(run, "interventions")
    if not data:
        assert_evaluates_as_logged(run)
    zoo.resume(run, **data)
    now = saved(run)["agent"]
    now |= now.pop("methods")[0]
    torch.testing.assert_close({key: now[key] for key in before}, before, rtol=0, atol=0)
    assert "r3-auto goes on by another recipe" in capsys.readouterr().out
    zoo.resume(run, **data, **{"tasks": 6} if data else {"steps": 50})
    after = rows(run, "interventions")
    assert len(after) > len(resets)
    assert all(a.items() <= b.items() for a, b in zip(resets, after, strict=False))


def test_runs_of_the_two_recipes_of_r3_auto_do_not_pool(archive):
    old, new = copied(archive, "agents/r3-auto"), ("--set", "seed=1", "--out", "new")
    command = "train", "r3-auto", "Pendulum-v1", "--config", old / "config.yaml", *new
    assert "`budget` now serves both" in refused(*command)
    zoo.resume(old)  # This drops the setting from config.yaml.
    cli(*command)
    with pytest.raises(zoo.ZooError, match="first recipe"):
        status(old, StoredRun("new").config(None).changed(seed=StoredRun(old).values["seed"]))
    assert zoo.curves([old, "new"])["report_label"].nunique() == 2


def test_a_method_with_descend_is_refused_and_its_run_goes_on_after_the_upgrade(archive):
    run = copied(archive, "agents/penalty.py")
    message = refused("resume", run, "--agent", archive / "penalty.py")
    assert "penalty(part)" in message and "CHANGELOG.md" in message
    Path("upgraded.py").write_text(UPGRADED)
    assert_as_the_release(zoo.resume(run, steps=50, agent="upgraded.py"))


def test_a_run_of_one_class_goes_on_as_a_combination_with_its_settings_shared_out(archive):
    run = copied(archive, "agents/rescale.py")
    Path("idle.py").write_text("from zoo.agents.method import Method\nclass Idle(Method): pass")
    zoo.resume(run, steps=50, agent=f"{archive / 'rescale.py'}+idle.py")
    networks = torch.load(run / "later.pt", weights_only=True)
    ours = {part: saved(run)["agent"][part]["network"] for part in networks}
    torch.testing.assert_close(ours, networks, rtol=1e-3, atol=2e-5)
    assert_evaluates_as_logged(run)


@pytest.mark.parametrize("name", ["r3-new", "cbp"])
def test_a_branch_of_format_1_keeps_its_methods_state(archive, name):
    source, settings = archive / "agents" / name, {"steps": 50, "strength": 0}
    run = zoo.train(f"l2-init+{name}", "Pendulum-v1", source=source, **settings)
    networks = torch.load(source / "later.pt", weights_only=True)
    ours = {part: saved(run)["agent"][part]["network"] for part in networks}
    torch.testing.assert_close(ours, networks, rtol=1e-3, atol=2e-5)


@pytest.mark.slow
def test_runs_of_format_1_go_into_a_report_and_pool_with_new_seeds(archive):
    config = archive / "agents/redo/config.yaml"
    zoo.train("redo", "Pendulum-v1", config=config, seed=1, out="new")
    cli("report", archive, "new", "--out", "report")
    curves = pd.read_csv("report/curves.csv")
    assert {*AGENTS, *METHODS} <= {*curves["agent"], *curves["method"]}
    assert curves[curves["agent"] == "redo"].groupby("report_label")["seed"].nunique().tolist() == [
        2
    ]


def test_an_export_of_the_first_release_trains_uncompiled_and_says_why(archive, monkeypatch):
    monkeypatch.setattr("zoo.training.compiling.UPDATES_THAT_REPAY_COMPILING", 1)
    words = "--set", "warmup_steps=2", "--steps", 4, "--set", "eval_episodes=1", "--out", "run"
    assert "Export it again" in cli("train", archive / "r3.py", "Pendulum-v1", *words)
    assert "compile: false" in saved("run")["config"]
    assert "a built-in one" in refused("continual", archive / "r3.py", "permuted-mnist")


@pytest.mark.parametrize("stored", sorted(STORED.glob("format*/")), ids=lambda p: p.name)
def test_a_run_of_each_format_opens_whole_and_resumes(stored):
    run = Path(shutil.copytree(stored, "run"))
    before, state = {name: rows(run, name) for name in ("returns", "interventions")}, saved(run)
    assert_evaluates_as_logged(run)
    zoo.resume(run)
    now = saved(run)["agent"]
    if state["format"] == 1:
        now |= now.pop("methods")[0]
    torch.testing.assert_close(now, state["agent"], rtol=0, atol=0)
    zoo.resume(run, steps=60)
    for name, table in before.items():  # It may have gained columns.
        assert all(a.items() <= b.items() for a, b in zip(table, rows(run, name), strict=False))
        assert len(rows(run, name)) >= len(table)
    assert rows(run)[-1]["updates"] == "50"
