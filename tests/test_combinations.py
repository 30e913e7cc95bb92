"""Several methods in one run."""

import itertools
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import (
    TINY,
    TOY,
    advance,
    assert_same_run,
    busy,
    cli,
    curves,
    differing,
    flags,
    images,
    make,
    refused,
    rows,
    saved,
    tensors,
    train,
    train_with_crashes,
    weights,
)
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.agents import AGENTS
from zoo.agents.method import Method, Periodic
from zoo.config import yamlfile
from zoo.config.methods import split

HALVE = """
from dataclasses import dataclass
from zoo.agents.method import Periodic

class Halve(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: int = 7

    def setup(self):
        self.count = 0

    def reset(self, part):
        self.count += 1
        part.network.layers[0].weight.mul_(0.5)
        return {"count": self.count}
"""
DOUBLED = """
from zoo.agents.sac import SAC

class Doubled(SAC):
    def critic_loss(self, batch, noise):
        return super().critic_loss(batch._replace(reward=2 * batch.reward), noise)
"""
PERIODS = {"r3-new.period": 8, "redo.period": 12, "threshold": 0.5}
CLASSIFIER = {"tasks": 3, "epochs": 3, "train_size": 24, "hidden_units": 12, "device": "cpu"}


def networks(state):
    return {name: value for name, value in state.items() if "/network/" in name}


def test_a_pair_does_what_its_methods_do_one_after_the_other():
    both = make("shrink-perturb+r3-init", 5)
    first, second = make("shrink-perturb", 5), make("r3-init", 5)
    both.intervene_now()
    first.intervene_now()
    second.load_state_dict({part.name: first.state_dict()[part.name] for part in first.parts})
    second.intervene_now()
    assert not differing(networks(tensors(both)), networks(tensors(second)))
    assert differing(networks(tensors(both)), networks(tensors(first)))


def test_two_penalties_add_up():
    def gradient(name, **settings):
        agent = make(name, **settings)
        weight = agent.actor.network[1].weight
        weight.data += torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
        agent.descend(agent.actor, 0 * sum(p.sum() for p in agent.actor.network.parameters()))
        return agent.actor.optimizer.state()["1.weight"]["mean"]

    both = gradient("l2-init+wasserstein", **{"l2-init.strength": 2, "wasserstein.strength": 3})
    apart = gradient("l2-init", strength=2) + gradient("wasserstein", strength=3)
    torch.testing.assert_close(both, apart)


@pytest.mark.parametrize("name", ["l2-init+r3-new", "r3-new+l2-init"])
def test_a_partner_that_does_nothing_changes_nothing(name):
    pair, alone = make(name, 20, period=8, strength=0), make("r3-new", 20, period=8)
    assert not differing(networks(tensors(pair)), networks(tensors(alone)))


@pytest.mark.slow
@pytest.mark.parametrize("pair", [*itertools.combinations(list(AGENTS)[1:], 2)], ids="+".join)
def test_every_pair_acts_as_both_and_resumes_or_is_refused_by_name(pair):
    name = "+".join(pair)
    settings = busy(name) | {key: 9 for key in busy(name) if key == f"{pair[0]}.period"}
    try:
        agent = make(name, 14, hidden_layers=3, **settings)
    except zoo.ZooError as error:
        assert all(method in str(error) for method in pair)
        assert "injection" in name or all(method.startswith("r3") for method in pair)
        return
    for label in pair:
        own = {k.split(".")[1]: v for k, v in settings.items() if k.startswith(f"{label}.")}
        alone = make(label, 14, hidden_layers=3, **own)
        assert differing(networks(tensors(agent)), networks(tensors(alone)))
    resumed = make(name, hidden_layers=3, **settings)
    resumed.load_state_dict(agent.state_dict())
    assert not differing(tensors(advance(agent, 12)), tensors(advance(resumed, 12)))


def test_each_method_has_its_own_period_and_columns():
    run = train("r3-new+redo+cbp", **PERIODS)
    table = pd.read_csv(run / "interventions.csv")
    moments = table.groupby("method")["updates"].agg(list).to_dict()
    assert moments == {"r3-new": [8, 16, 24], "redo": [12, 24]}
    for method, column in ("r3-new", "actor_share_moved"), ("redo", "critic_weight_change"):
        assert table[f"{method}.{column}"].notna().equals(table["method"] == method)
    assert table["cbp.actor_replaced"].count() == 2 and table["return_after"].count() == 5
    assert {"intervention/redo.return_after", "train/cbp.actor_replaced"} <= curves(run).keys()


def test_a_combination_resumes_exactly(monkeypatch):
    def start(**more):
        return train(
            "r3-new+redo+l2-init+cbp", **PERIODS, maturity=2, replacement_rate=0.02, **more
        )

    assert_same_run(start(), train_with_crashes(monkeypatch, start))


def test_a_combination_of_classifiers_resumes_exactly(monkeypatch):
    def start(**more):
        settings = {**CLASSIFIER, "data": images(), "threshold": 0.9}
        return zoo.train_continual("redo+r3-auto+l2-init", "permuted-mnist", **settings, **more)

    run = start()
    assert [row["method"] for row in rows(run, "interventions")] == ["redo", "r3-auto"] * 2
    assert "l2-init.strength: 0.01" in (run / "config.yaml").read_text()
    assert_same_run(run, train_with_crashes(monkeypatch, start))


def test_a_compiled_combination_equals_the_eager_one(uncompiled_graphs):
    name = "l2-init+cbp+redo"
    compiled, eager = (make(name, 14, compile=c, **busy(name)) for c in (True, False))
    assert compiled.compiler.compiled
    torch.testing.assert_close(networks(tensors(compiled)), networks(tensors(eager)))


@pytest.mark.parametrize(
    "settings",
    [
        {"redo.period": 5},
        {"redo": {"period": 5}},
        {"period": 5},
        {"ReDo.period": 5, "l2_init.strength": 1e-4},
    ],
    ids=str,
)
def test_the_ways_to_write_a_methods_setting(settings):
    Path("mine.yaml").write_text(yamlfile.dump(settings))
    printed = cli("config", "redo+l2-init", TOY, "--config", "mine.yaml")
    assert "redo.period: 5 " in printed
    Path("again.yaml").write_text(printed)
    assert cli("config", "redo+l2-init", TOY, "--config", "again.yaml") == printed


def test_sac_with_one_method_is_that_method():
    assert cli("config", "sac+redo", TOY, "--set", "redo.period=5") == cli(
        "config", "redo", TOY, "--set", "period=5"
    )


def test_each_part_brings_its_packaged_settings():
    printed = yamlfile.parse(cli("config", "adalin+injection-actor", "hopper-stand"), "output")
    assert (printed["adalin"], printed["hidden_layers"], printed["replay_ratio"]) == (True, 3, 16)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"train redo+r3-init {TOY} --set period=5", "redo.period or r3-init.period"),
        (f"train redo+r3-init {TOY} --set redo.beta=5", "setting of redo called"),
        (f"train redo+r3-init {TOY} --set cbp.maturity=5", "add +cbp"),
        (f"train redo+l2-init {TOY} --set period=5 --set redo.period=6", "twice"),
        (f"train redo+l2-init {TOY} --set redo.period=0", "period cannot be 0"),
        (f"train redo+l2-int {TOY}", "l2-init"),
        (f"train redo+ {TOY}", "no agent or method"),
        (f"train redo+redo {TOY}", "redo is named twice"),
        (f"train r3-init+r3-auto {TOY}", "r3-init and r3-auto cannot be combined"),
        (f"train redo+injection-both {TOY}", "injection-both and redo cannot be combined"),
        (f"train layer-reset+sr-sac {TOY}", "sr-sac and layer-reset cannot be combined"),
        ("continual full-reset+redo permuted-mnist", "full-reset and redo cannot be combined"),
        ("continual redo+cbp permuted-mnist --set redo.period=5", "setting of redo called"),
    ],
)
def test_what_makes_no_sense_is_refused(words, message):
    assert message in refused(*words.split())


def test_rivals_may_treat_different_networks():
    settings = {"injection-actor.period": 5, "r3-init.period": 7, "r3-init.networks": "critic"}
    state = saved(zoo.resume(train("injection-actor+r3-init", steps=20, **settings), steps=40))
    assert [method["last_intervention"] for method in state["agent"]["methods"]] == [5, 28]


@given(st.lists(st.sampled_from(["redo", "/a/c++/m.py", "x+y.py:Mine", "<class A>"]), min_size=1))
def test_a_name_splits_into_its_parts(parts):
    assert split("+".join(parts)) == parts


def test_a_users_learner_and_method_combine_with_ours_and_are_tied_to_the_run():
    Path("doubled.py").write_text(DOUBLED)
    Path("halve.py").write_text(HALVE)
    name, settings = "doubled.py+halve.py+redo", {"redo.period": 9, "halve.period": 8}
    whole, half = train(name, **settings), train(name, steps=20, **settings)
    assert float(rows(whole, "interventions")[0]["halve.critic_count"]) == 2
    assert differing(weights(whole), weights(train("halve.py+redo", **settings)))
    Path("halve.py").write_text(f"{HALVE}EDITED = True")
    assert "halve.py was edited" in refused("resume", half)
    Path("halve.py").unlink()
    Path("moved.py").write_text(HALVE)
    assert "--from" in refused("resume", half, "--agent", "moved.py")
    assert "No longer" not in cli("resume", half, "--agent", "doubled.py+moved.py", "--steps", 40)
    assert not differing(weights(whole), weights(half)) and zoo.evaluate(half)
    assert "one learner" in refused("train", "doubled.py+doubled.py", TOY)


def test_a_class_from_python_combines_in_a_list():
    class Mine(Periodic):
        def reset(self, part):
            part.network[0].bias.add_(1)

    settings = {"Mine": {"period": 4}, "redo": {"period": 9}}
    half = train([Mine, "redo"], steps=20, **settings)
    assert_same_run(zoo.resume(half, steps=40, agent=Mine), train([Mine, "redo"], **settings))


def test_a_branch_of_sac_equals_the_combination_trained_from_the_start():
    settings = PERIODS | {"r3-new.period": 11}
    branch = zoo.train("r3-new+redo", TOY, source=train(steps=20), steps=40, **settings)
    assert_same_run(branch, train("r3-new+redo", **settings))


def test_a_branch_keeps_the_settings_and_the_state_of_the_methods_that_stay():
    Path("halve.py").write_text(HALVE)
    source = train("redo+halve.py", steps=20, **{"halve.period": 4, "redo.period": 3})
    branch = zoo.train("halve.py+l2-init", TOY, source=source, steps=24)
    last = rows(branch, "interventions")[-1]
    assert (last["updates"], float(last["halve.critic_count"])) == ("12", 6)


SLOWING = """
import torch
from zoo.agents.method import Periodic

class Slowing(Periodic):
    def setup(self):
        self.held = torch.nn.Dropout(0.5)
        self.chosen[0].network[0].register_forward_hook(lambda layer, x, y: 0.9 * y)

    def reset(self, part):
        self.held.p /= 2
        self.change_settings(learning_rate=self.held.p / 10)
"""


def test_a_method_that_stays_in_a_branch_goes_on_as_in_an_unbroken_run():
    Path("slowing.py").write_text(SLOWING)
    source = train("l2-init+slowing.py", steps=20, period=4, strength=0)
    branch = zoo.train("slowing.py", TOY, source=source, steps=40)
    assert not differing(weights(branch), weights(train("slowing.py", period=4)))


def test_a_forward_pass_in_a_penalty_does_not_change_what_another_method_sees():
    class Probing(Method):
        def penalty(self, part):
            return 0 * part.network(torch.ones(2, part.network[0].weight.shape[-1])).sum()

    pair, alone = (make(agent, 10, **busy("cbp")) for agent in ([Probing, "cbp"], "cbp"))
    assert not differing(networks(tensors(pair)), networks(tensors(alone)))


@pytest.mark.slow
def test_a_sweep_of_combinations_and_its_report():
    Path("project").mkdir()
    Path("project/halve.py").write_text(HALVE)
    grid = {**TINY, "agent": ["sac", "redo+l2-init", "sac+halve.py+redo"], "env": TOY}
    Path("project/grid.yaml").write_text(yamlfile.dump(grid | {"redo.period": [5, 10]}))
    assert "5 runs" in cli("sweep", "project/grid.yaml", "--out", "out")
    assert "5 are finished" in cli("sweep", "project/grid.yaml", "--out", "out", "--dry-run")
    labels = set(pd.read_csv("out/report/curves.csv")["report_label"])
    assert len(labels) == 5 and any("halve.py+redo" in x and "redo.period=5" in x for x in labels)
    assert "redo.perod" in refused("sweep", "project/grid.yaml", *flags(**{"redo.perod": 1}))


def test_list_explains_every_setting():
    for name in [*AGENTS, "none", "injection+adalin"]:
        lines = [line for line in cli("list", name).splitlines() if line.startswith("  ")]
        assert len(lines) > 20 and all(len(line.split()) > 2 for line in lines)
    assert "redo.period: 256000" in cli("list", "redo+r3-init")
