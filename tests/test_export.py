"""An agent as one file that stands alone."""

import argparse
import ast
import dataclasses
import functools
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    SMALL,
    TOY,
    advance,
    assert_same_run,
    busy,
    cli,
    curves,
    differing,
    every_agent,
    feed,
    make,
    refused,
    tensors,
    train,
)

import zoo
from zoo.agents import AGENTS, BASELINES
from zoo.config import catalog
from zoo.errors import ZooError
from zoo.export import features, single_file

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
COMBINATIONS = ["r3-init+l2-init", "adalin+redo", "injection-both+adalin", "cbp+wasserstein+sr-sac"]
WITHOUT_ZOO = "import sys; sys.modules['zoo'] = None; "
SHORT = "--steps 210 --warmup-steps 200 --replay-ratio 1 --hidden-units 16 --batch-size 8"
MINE = '''
"""Noise on the biases."""

from dataclasses import dataclass

import numpy as np
from zoo.agents.core.part import Part
from zoo.agents.core.recycle import dormant
from zoo.agents.method import Periodic


class Jolt(Periodic):
    @dataclass(frozen=True, kw_only=True)
    class Settings(Periodic.Settings):
        period: int = 5
        size: float = 0.1

    def setup(self) -> None:
        self.rng = np.random.default_rng(0)

    def penalty(self, part: Part):
        return self.settings.size * part.network.layers[0].bias.square().sum()

    def reset(self, part: Part):
        # A comment that stays
        for layer, mask in dormant(part.network, self.probe(part, 8).inputs, 0.9).items():
            layer.bias[mask] += self.settings.size * self.rng.normal()
        self.change_settings(learning_rate=1e-3 / self.updates)
'''
WIDE = """
from zoo.agents.r3 import R3Init

RULES = []


@RULES.append
def halve(weights):
    def cast(x, kind):
        assert x is not None
        return kind(x)

    weights.mul_(cast("0.5", float))


class Wide(R3Init):
    def treats(self, part):
        return part.network.features(2)

    def reset(self, part):
        for rule in RULES:
            rule(next(part.network.parameters()))
        self.change_settings(weight_decay=0.1)
        return super().reset(part)
"""
exported = functools.cache(single_file.exported)


def export(agent, *keep):
    path = Path(f"my_{re.sub(r'[-+]', '_', agent)}.py")
    path.write_text(exported(agent, keep))
    return path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


def script(path, words, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(path), *f"{words} --compile false".split()])
    runpy.run_path(str(path), run_name="__main__")


def assert_passes_ruff(*paths):
    ours = ["--config", ROOT / "pyproject.toml"]
    for words in (["check", "--isolated"], ["check", *ours], ["format", "--diff", *ours]):
        result = subprocess.run([sys.executable, "-m", "ruff", *words, *paths], capture_output=True)
        assert result.returncode == 0, result.stdout.decode()


def assert_same_agent(path, agent, **settings):
    settings = busy(agent) | settings
    own, packaged = (make(name, 27, **settings) for name in (path, agent))
    assert "zoo.agents" not in str(type(own).__mro__)
    # An export's one method shares the agent's settings, and so records all their changes too.
    assert not [x for x in differing(tensors(own), tensors(packaged)) if "0/changed set" not in x]


def test_r3_is_short_with_its_mathematics_first_and_the_compiler_last():
    text = exported("r3-init", ())
    ends = {x.name: x.end_lineno for x in ast.walk(ast.parse(text)) if hasattr(x, "decorator_list")}
    assert text.count("\n") <= 850
    for name in ("critic_loss", "actor_loss", "R3InitMethod", "ridge_path", "second_moment"):
        assert ends[name] <= 400
    assert "useful_threads" in ends  # The docs offer it.
    assert ends["Compiler"] == max(ends.values())
    assert not re.search(r"(?i)adalin|architecture|classifier|convolution|penalty", text)
    assert not re.search(r'factor\b|"seen"', text)


def test_each_replacement_still_finds_its_text():
    files = [*(ROOT / "agents").rglob("*.py"), *(ROOT / "zoo/export").glob("[acs]*.py")]
    text = "".join(path.read_text() for path in files)
    text += "".join(new for feature in features.FEATURES for new in feature.known.values())
    assert not [old for feature in features.FEATURES for old in feature.known if old not in text]


@pytest.mark.parametrize("agent", [*every_agent("r3-init"), *map(slow, COMBINATIONS)])
def test_an_export_passes_ruff_and_reaches_the_same_weights_as_the_package(agent):
    path = export(agent)
    assert_passes_ruff(path)
    assert_same_agent(path, agent)
    if agent in AGENTS:
        name = "AdaLinSAC" if agent == "adalin" else AGENTS[agent].name
        assert catalog.find(path).learner.__name__ == name


@pytest.mark.slow
def test_deep_networks_in_bfloat16_are_the_same_too():
    settings = {"hidden_layers": 3, "precision": "bfloat16", "networks": "critic"}
    assert_same_agent(export("r3-init"), "r3-init", **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "crelu"},
        {"layer_norm": True},
        {"weight_decay": 0.1},
        {"final_learning_rate": 1e-5, "decay_updates": 20},
        {"adalin": True, "adalin_alpha": "network"},
        {"reset_optimizer": True, "reset_targets": True, "layers": 2},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_setting_that_is_off_by_default_is_there_on_request(settings):
    with pytest.raises(ZooError, match="|".join(settings)):
        make(export("r3-init"), **settings)
    path = export("r3-init", *(key for key in settings if key in features.SETTINGS))
    assert_passes_ruff(path)
    assert_same_agent(path, "r3-init", **settings)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["sac+jolt.py", "r3-init+jolt.py"])
def test_a_users_method_is_exported_with_what_it_uses(agent):
    Path("jolt.py").write_text(MINE)
    cli("export", agent, "-o", "out.py")
    assert_passes_ruff("out.py")
    assert_same_agent("out.py", agent)
    assert "# A comment that stays" in Path("out.py").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import zoo", "needs the zoo"),
        ("from zoo.errors import ZooError", "needs the zoo"),
        ("import toy_envs", "another file of yours"),
        slow("def flush(x): ...\nJolt.flush = flush", "define flush twice"),
    ],
)
def test_a_method_that_cannot_stand_alone_is_refused(line, message):
    Path("jolt.py").write_text(f"{MINE}\n{line}\n")
    assert message in refused("export", "jolt.py", "-o", "out.py")


@pytest.mark.slow
def test_a_users_code_keeps_its_meaning():
    Path("wide.py").write_text(WIDE)
    cli("export", "wide.py", "-o", "out.py")
    assert_same_agent("out.py", "wide.py")
    assert "assert x is not None" in Path("out.py").read_text()


def test_an_export_never_replaces_its_source():
    Path("jolt.py").write_text(MINE)
    assert "source" in refused("export", "sac+jolt.py", "-o", "jolt.py", "--force")
    assert Path("jolt.py").read_text() == MINE


def test_a_setting_that_would_do_nothing_is_refused():
    assert "no setting 'layers'" in refused("export", "redo", "--with", "layers", "-o", "out.py")
    with pytest.raises(TypeError, match="activation"):
        catalog.find(export("r3-init")).learner.Settings(activation="tanh")


def test_senseless_pairs_and_architectures_are_refused():
    assert "cannot be combined" in refused("export", "r3-init+r3-new", "-o", "out.py")
    assert "architecture" in refused("export", "resnet18+redo", "-o", "out.py")


@pytest.mark.slow
def test_an_edited_export_is_not_overwritten():
    Path("mine.py").write_text("mine")
    assert "--force" in refused("export", "sac", "-o", "mine.py")
    cli("export", "sac", "-o", "mine.py", "--force")
    assert "class SAC" in Path("mine.py").read_text()


def test_what_a_user_adds_is_saved_or_raises():
    path = edit(export("r3-init"), "moved = 0.0\n", "moved, self.extra = 0.0, [self.extra, 1]\n")
    path = edit(path, '    name = "r3-init"\n', '    name, extra = "r3-init", 0\n')
    agent, other = make(path, 13, period=12), make(path, period=12)
    other.load_state_dict(agent.state_dict())
    assert other.methods[0].extra == [[0, 1], 1]
    for value in (np.float64(1), np.zeros(2), object()):
        agent.extra = value
        with pytest.raises(TypeError, match="a checkpoint cannot hold"):
            agent.state_dict()
    with pytest.raises(AttributeError):  # Adam would not hear of it.
        agent.settings = dataclasses.replace(agent.settings, learning_rate=1.0)


def test_a_combination_keeps_its_order_when_one_method_is_given():
    kind = catalog.find(export("r3-init+l2-init")).learner
    given = kind.Methods[0]()
    agent = kind(3, 1, kind.Settings(compile=False, **SMALL), methods=[given])
    assert agent.methods[0] is given and agent.methods[1].name == "l2-init"


def test_the_class_takes_its_methods_settings_and_checks_them():
    kind = catalog.find(export("r3-init")).learner
    agent = feed(kind(3, 1, kind.Settings(beta=0.1, compile=False, **SMALL), seed=0, device="cpu"))
    assert advance(agent, 1).methods[0].settings.beta == 0.1
    with pytest.raises(ValueError, match="period"):
        kind.Settings(period=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", ["r3-init", "r3-new", "injection-critic", "cbp", "adalin", "r3-init+l2-init"]
)
def test_an_export_trains_and_resumes_like_the_built_in_agent(agent):
    own = zoo.resume(train(export(agent), steps=20, **busy(agent)), steps=40)
    packaged = train(agent, **busy(agent))
    assert_same_run(own, packaged)
    assert zoo.evaluate(own) == zoo.evaluate(packaged)
    if agent == "r3-init":
        for run, out in ((own, "own"), (packaged, "packaged")):
            cli("inspect", run, "--out", out)
        for table in ("units.csv", "gradient_flow.csv"):
            assert Path("own", table).read_text() == Path("packaged", table).read_text()


@pytest.mark.slow
def test_an_export_branches_from_a_run_like_the_built_in_agent():
    words = (TOY, "--from", train("sac", steps=20), "--steps", 40, "--set", "period=12")
    for agent, out in ((export("r3-init"), "own"), ("r3-init", "packaged")):
        cli("train", agent, *words, "--out", out)
    assert_same_run(Path("own"), Path("packaged"))


@pytest.mark.slow
def test_an_export_runs_without_the_zoo_and_says_that_it_has_no_compiler():
    path = export("r3-init")
    assert path.read_text().startswith("# /// script\n")
    missing = f"{WITHOUT_ZOO}sys.modules['tensorboard'] = None; "
    imported = f"{missing}sys.modules['gymnasium'] = None; import {path.stem}"
    subprocess.run([sys.executable, "-c", imported], check=True)
    run = f"{missing}import runpy; runpy.run_path('{path}', run_name='__main__')"
    command = ["env", "CXX=none", sys.executable, "-c", run, *SHORT.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "evaluation: return" in result.stdout, result.stderr
    assert "runs uncompiled" in result.stderr and "C++ compiler" in result.stderr


@pytest.mark.slow
def test_the_script_logs_and_saves_a_policy_in_a_new_folder(monkeypatch, capsys):
    path = export("r3-init")
    for beta in (0.01, 100):
        script(path, f"{SHORT} --period 4 --beta {beta}", monkeypatch)
    files = re.findall(r"runs/\S+/policy.pt", capsys.readouterr().out)
    first, second = (torch.load(file) for file in files)
    assert differing(first, second)
    make(path, actions=1).actor.network.load_state_dict(first)
    assert {"return", "critic_loss"} <= curves(Path(files[0]).parent).keys()


@pytest.mark.slow
def test_the_script_runs_a_control_task_with_a_combinations_flags(monkeypatch, capsys):
    path = export("adalin+redo")
    edit(path, "    train(agent,", "    print(agent.methods[1].settings, s)\n    train(agent,")
    edit(path, "range(10)", "range(1)")
    monkeypatch.setenv("MUJOCO_GL", "disable")
    importlib.import_module("shimmy")
    script(path, f"walker-run {SHORT} --redo.period 3 --activation tanh", monkeypatch)
    output = capsys.readouterr().out
    for words in ("period=3", "activation='tanh'", "adalin=True", "evaluation: return"):
        assert words in output


@pytest.mark.parametrize(
    "flag", ["--beta -1", "--period 1.5", "--precision half", "--discount nan", "--compile 1"]
)
def test_the_script_refuses_a_bad_value(flag, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        script(export("r3-init"), flag, monkeypatch)
    assert f"argument {flag.split()[0]}" in capsys.readouterr().err


def with_settings(*lines):
    first = "        beta: NonNegative"
    return edit(export("r3-init"), first, "".join(f"        {x}\n" for x in lines) + first)


def test_the_script_reads_the_settings_that_a_user_adds(monkeypatch, capsys):
    path = with_settings(
        'cap: float | None = setting(None, "in % of the norm")',
        'tag: str = "1e3"',
        "names: tuple[str, ...] = ()",
        "sizes: list[int] = field(default_factory=list)",
    )
    edit(path, "    env = make_env(", "    sys.exit(repr(s))\n    env = make_env(")
    with pytest.raises(SystemExit) as stop:
        script(path, "--cap 2 --names ('Q',)", monkeypatch)
    assert "cap=2, tag='1e3', names=('Q',), sizes=[]" in stop.value.code
    with pytest.raises(SystemExit):
        script(path, "--help", monkeypatch)
    assert "in % of the norm" in capsys.readouterr().out


def test_the_script_refuses_a_setting_with_the_name_of_its_own_flag(monkeypatch):
    with pytest.raises(argparse.ArgumentError, match="--steps"):
        script(with_settings("steps: int = 3"), "", monkeypatch)


def test_the_scripts_help_explains_every_setting(monkeypatch, capsys):
    path = export("r3-init")
    with pytest.raises(SystemExit):
        script(path, "--help", monkeypatch)
    text = " ".join(capsys.readouterr().out.split())
    for field in dataclasses.fields(catalog.find(path).learner.Settings):
        assert f"--{field.name.replace('_', '-')} " in text and field.metadata["meaning"] in text


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["cbp", "injection-actor", "adalin+wasserstein"])
def test_the_hooks_of_methods_compile(agent):
    path = edit(export(agent), "backend=backend", 'backend="aot_eager"')
    fast, eager = (make(path, 14, compile=flag, **busy(agent)) for flag in (True, False))
    assert fast.compiler.compiled and not differing(tensors(fast), tensors(eager))


@pytest.mark.slow
def test_an_update_that_keeps_changing_is_followed_and_then_runs_uncompiled():
    path = edit(export("sac"), "y = batch.reward +", "y = batch.reward * self.updates +")
    edit(path, "backend=backend", 'backend="eager"')
    limit = torch._dynamo.config.patch(recompile_limit=2)
    with limit, pytest.warns(UserWarning, match="runs uncompiled.*Recompile"):
        agent = make(path, 5, compile=True)
    assert not differing(tensors(agent), tensors(make(path, 5)))


@pytest.mark.parametrize(
    "agent",
    [
        *("droq", "crossq+redo", "simba-v2+r3-init+l2-init", "bro+cbp"),
        *map(slow, [*list(BASELINES)[1:], "simba+injection-both", "redq+r3-auto"]),
    ],
)
def test_a_baseline_is_the_same_agent_when_exported(agent, monkeypatch):
    path = export(agent)
    assert_same_agent(path, agent, actor_units=12, bins=11, n_step=2, actor_delay=2)
    assert_passes_ruff(path)
    script(path, f"Pendulum-v1 {SHORT} --actor-units 12", monkeypatch)
    assert list(Path("runs").glob("*/policy.pt"))


def test_any_agent_is_exported_with_the_baselines_settings_on_request():
    assert "n_step" not in exported("r3-init", ())
    assert_same_agent(export("r3-init", "n_step"), "r3-init", n_step=3, critics=3)


@pytest.mark.slow
@pytest.mark.parametrize("agent", BASELINES)
@pytest.mark.filterwarnings("error:The update runs uncompiled")
def test_an_exported_baseline_compiles(agent):
    settings = {"actor_units": 12, "bins": 11, "actor_delay": 2, "adam_eps": 1e-3}
    fast, plain = (make(export(agent), 4, compile=x, **settings) for x in (True, False))
    assert fast.compiler.compiled
    assert fast.metrics() == pytest.approx(plain.metrics(), rel=1e-3, abs=1e-4)
