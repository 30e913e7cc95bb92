"""A run is tied to the user's code that made it, in sweeps, resumes and reports."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, TINY, assert_same_run, cli, flags, refused, saved, train

import zoo
from zoo import api
from zoo.config import yamlfile
from zoo.reports.groups import pooled
from zoo.reports.runs import read_run
from zoo.sweeps import experiment, pool, sweep
from zoo.training.signals import Signals
from zoo.usercode.describe import behaviour

SHORT = {**TINY, "steps": 14, "eval_episodes": 1}
ENV = "field:Field-v0"
AGENT = """
from zoo.agents.sac import SAC
{top}
class Mine(SAC):
    def store(self, observation, action, reward, *rest):
        {inside}
        super().store(observation, action, reward * {scale}, *rest)
"""
FIELD = """
import gymnasium as gym, numpy as np
class Field(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Box(-1, 1, (1,))
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, "f"), {}
    def step(self, action):
        from terrain import SLOPE
        return np.zeros(2, "f"), SLOPE * float(action[0]), False, False, {}
"""
ANNOTATED = """
import itertools
from dataclasses import dataclass
CONFIG, SIZES, SEEN, TICKS = {"scale": 2, "seed": 7}, {0: 3, 1: 4}, {}, itertools.count(3)
@dataclass
class Mine:
    rate: float = 0.5
    def reward(self, x: float, y: int = 1) -> float:
        def inner(z: int) -> int: return z
        SEEN[y] = x
        return CONFIG["scale"] * SIZES[0] * inner(x) + next(TICKS) + super().__hash__()
"""
REGISTER = 'import gymnasium as gym\ngym.register("Field-v0", "world:Field", max_episode_steps=5)'

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


@pytest.fixture(autouse=True)
def project(tmp_path, in_empty_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(mine=agent(), helper="SCALE = 1.0", field=REGISTER, world=FIELD, terrain="SLOPE = 1.0")
    grid = {**SHORT, "agent": "mine.py", "env": ENV, "seed": [0, 1], "threads": 1}
    Path("study.yaml").write_text(yamlfile.dump(grid))
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__spec__")):
            del sys.modules[name]


def agent(top="import helper", inside="pass", scale="helper.SCALE"):
    return AGENT.format(top=top, inside=inside, scale=scale)


def write(files=(), **modules):
    for name, text in {**dict(files), **modules}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(f"{name}.py").write_text(text + "\n")


def edit(file, old="1.0", new="2.0"):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def planned(file="study.yaml"):
    return set(experiment.load(file, {}).runs)


def run(**settings):
    return zoo.train("mine.py", ENV, quiet=True, **SHORT | settings)


def rewards(run):
    return saved(run)["agent"]["buffer"]["reward"][:10]


def labels(*runs):
    return {group.label(): len(group.runs) for group in pooled([*map(read_run, runs)], [])}


def sizes(*runs):
    return sorted(labels(*runs).values())


DEEP = {"lib/__init__": "", "lib/a": "from .sub.b import SCALE", "lib/sub/b": "from ..c import *"}
WAYS = {
    "plain": ({}, "helper.py"),
    "in a function": ({"mine": agent("", "import helper")}, "helper.py"),
    "through another": (
        {"helper": "from deeper import SCALE", "deeper": "SCALE = 1.0"},
        "deeper.py",
    ),
    "relative": ({**DEEP, "helper": "from lib.a import SCALE", "lib/c": "SCALE = 1.0"}, "lib/c.py"),
    "by name": ({"mine": agent("helper = __import__('helper')")}, "helper.py"),
    "by a computed name": (
        {"mine": agent("", "helper = __import__(f'kinds.{chr(97)}').a"), "kinds/a": "SCALE = 1.0"},
        "kinds/a.py",
    ),
    "by path": (
        {"mine": agent("import runpy", scale="runpy.run_path('helper.py')['SCALE']")},
        "helper.py",
    ),
    "on a longer path": (
        {
            "helper": "import sys; sys.path.append('far'); from away import *",
            "far/away": "SCALE=1.0",
        },
        "far/away.py",
    ),
    "by the environment": ({}, "terrain.py"),
    "on the environment's longer path": (
        {
            "terrain": "import sys; sys.path.append('far'); from away import *",
            "far/away": "SLOPE=1.0",
            "field": f"import terrain\n{REGISTER}",
        },
        "far/away.py",
    ),
}


@pytest.mark.parametrize(("files", "file"), WAYS.values(), ids=WAYS)
def test_a_sweep_follows_every_import_but_no_comment(files, file):
    write(files, unused="X = 1.0")
    before = planned()
    edit("unused.py")
    edit("mine.py", "class Mine(SAC):", '# Mine\nclass Mine( SAC ):\n    """Scales."""\n')
    edit(file, "1.0", "(1.00)  # the same")
    assert planned() == before
    edit(file)
    assert not planned() & before


def test_modules_on_the_python_path_count_and_installed_packages_do_not():
    write({"clone/mylib": "X = 1.0", "env/site-packages/theirs": "X = 1.0"})
    write(helper="import mylib, theirs\nSCALE = 1")
    sys.path += [os.path.abspath("clone"), os.path.abspath("env/site-packages")]
    before = planned()
    edit("env/site-packages/theirs.py")
    assert planned() == before
    edit("clone/mylib.py")
    assert not planned() & before


def test_a_moved_project_keeps_its_runs(tmp_path_factory, monkeypatch):
    before = planned()
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "é ö"))
    assert planned() == before


def test_the_digest_of_a_file_is_the_same_in_every_python():
    """The figure is that of Python 3.11 to 3.14."""
    write(helper='SCALE = 1\nclass A:\n def f(self, *, x=None): return f"{x!r:>{SCALE}}é", {**x}')
    assert saved(run())["agent_code"]["helper.py"] == "06408dc4878d5dfa"


def test_the_digest_of_a_class_is_the_same_in_every_python():
    """The figure is that of Python 3.11, with which runs of format 1 were stored."""
    write(sample=ANNOTATED)
    sys.path.append(os.getcwd())
    kind = importlib.import_module("sample").Mine
    assert behaviour(kind)(kind).endswith("f1abd4a0e61d65de")


def test_the_folders_of_built_in_agents_keep_the_first_releases_names():
    Path("old.yaml").write_text("agent: [sac, r3-init]\nenv: Pendulum-v1\nsteps: 500")
    names = {path.parent.name for path in planned("old.yaml")}
    assert names == {"sac_Pendulum-v1_a5dcc884", "r3-init_Pendulum-v1_1db91a06"}


@pytest.mark.parametrize("file", ["helper.py", "terrain.py"])
@pytest.mark.parametrize("imported", [False, True])
def test_an_edit_reaches_the_next_run_of_the_same_process(file, imported):
    first, second = run(), run(seed=1)
    if imported:
        del sys.modules[file[:-3]]
        __import__(file[:-3])
    edit(file, "1.0", "2.0 * 1")
    third = run()
    assert torch.equal(rewards(third), 2 * rewards(first))
    assert sizes(first, second, third) == [1, 2]


def test_a_constant_that_a_script_sets_is_in_the_label():
    first = run()
    sys.modules["helper"].SCALE = 3
    assert labels(first, run(seed=1)) == {"mine.py": 1, "mine.py, helper.SCALE=3": 1}


def imported(name, monkeypatch, cached=True):
    monkeypatch.setattr(sys, "dont_write_bytecode", not cached)
    monkeypatch.syspath_prepend(Path.cwd())
    return importlib.import_module(name)


@pytest.mark.parametrize("runs_before", [0, 1])
def test_a_scripts_module_and_what_it_set_outlast_an_edit(runs_before, monkeypatch, capsys):
    write(mine=agent(scale="helper.SCALE * helper.D['a'] * helper.D['b']"))
    write(helper="SCALE = 1.0\nD = {'a': 1, 'b': 1}")
    helper = imported("helper", monkeypatch)
    helper.SCALE, helper.D["a"] = 2, 4
    for _ in range(runs_before):
        run()
    edit("helper.py", "'b': 1", "'b': 16")
    second = run()
    assert "helper.py again. Still set: helper.SCALE=2, helper.D.a=4.\n" in capsys.readouterr().err
    assert helper.D == {"a": 4, "b": 16}
    helper.SCALE = 8
    third = run()
    assert torch.equal(rewards(third), 4 * rewards(second))
    assert saved(third)["overrides"] == {"helper.SCALE": "8", "helper.D.a": "4"}
    assert importlib.reload(helper).SCALE == 1


def test_a_scripts_setting_outlasts_an_edit_that_fails(monkeypatch):
    helper = imported("helper", monkeypatch)
    first = run()
    helper.SCALE = 2
    write(helper="SCALE = 3\nraise ValueError('unfinished')")
    with pytest.raises(zoo.ZooError, match="unfinished"):
        run()
    write(helper="SCALE = 4")
    assert torch.equal(rewards(run()), 2 * rewards(first)) and sys.modules["helper"] is helper


def test_a_new_file_that_python_did_not_cache_is_not_loaded_again(monkeypatch):
    write(helper="SCALE = float(1)")
    helper = imported("helper", monkeypatch, cached=False)
    helper.SCALE = 0
    assert not rewards(run()).any() and sys.modules["helper"] is helper


CONFIG = """
import dataclasses, enum, typing
scale, SIZES, CFG = 1 / 2, [1, 2], dict(g=1, inner={"h": 1}, other=print, calls=0)
CACHE, SEEN, LATER = {}, [], {"a": 1}
LATER["a"] = 2
class C: h = 1; total = 0
@dataclasses.dataclass(slots=True)
class Options: rate: float = 0.1; width: int = 1
options = Options(width=2)
class Kind(enum.Enum): A = 1
class Pair(typing.NamedTuple): first: int = 1
"""
COPIES = "self.scale = self.h = helper.scale; CFG = {}; CFG['g'] = helper.CFG['g']"
COUNTS = (
    "type(helper.C()).total += 1; helper.CFG['calls'] += 1; "
    "cache, seen = helper.CACHE, helper.SEEN; cache[len(cache)] = 1; seen.append(reward)"
)


def test_items_and_attributes_that_a_script_sets_are_recorded_and_a_runs_state_is_not(monkeypatch):
    write(helper=CONFIG, mine=agent(inside=f"{COPIES}; {COUNTS}", scale=1))
    helper = imported("helper", monkeypatch)
    first, second = run(), run(seed=1)
    assert labels(first, second) == {"mine.py": 2} and saved(second)["overrides"] == {}
    helper.scale = helper.SIZES[0] = helper.CFG["g"] = helper.CFG["inner"]["new"] = 3
    helper.C.h = helper.options.rate = 3
    names = "scale", "CFG.g", "CFG.inner.new", "C.h", "options.rate"
    expected = {f"helper.{name}": "3" for name in names} | {"helper.SIZES": "[3, 2]"}
    assert saved(run())["overrides"] == expected
    assert "helper.CFG.g was not set and is 3" in cli("resume", first, "--steps", 16)


def test_a_counter_does_not_split_seeds_that_take_turns():
    from zoo.sweeps.worker import take_turns

    write(helper=CONFIG, mine=agent(inside=COUNTS, scale=1))
    configs = enumerate(experiment.load("study.yaml", {}).runs.values())
    orders = [sweep.Order(c.flat(), Path(f"run{i}"), "", codes=c.codes) for i, c in configs]
    assert set(dict(take_turns(orders, Signals())).values()) == {None}
    assert saved("run0")["overrides"] == saved("run1")["overrides"] == {}


@pytest.mark.parametrize("file", ["helper.py", "terrain.py"])
def test_a_resume_names_the_changed_file_and_no_comment(file):
    begun = run()
    edit(file, "1.0", "1.0  # a comment")
    edit("mine.py", "class", "# a comment\nclass")
    assert "bit-exact" not in cli("resume", begun, "--steps", 16)
    edit(file)
    assert f"unbroken run: {file} has changed." in cli("resume", begun, "--steps", 18)


@pytest.mark.parametrize(
    "change",
    [
        ("mine.py", "reward *", "-reward *"),
        ("helper.py",),
        ("terrain.py",),
        ("b/config.yaml", "discount: 0.99", "discount: 0.5"),
    ],
    ids=lambda change: change[0],
)
@pytest.mark.slow
def test_a_seed_that_went_on_as_another_run_is_pooled_with_neither_kind(change):
    kept, other, mixed = run(steps=18), zoo.resume(run(seed=3), steps=18), run(seed=1, out="b")
    edit(*change)
    cli("resume", mixed, "--agent", "mine.py", "--steps", 16)
    cli("resume", mixed, "--steps", 18)
    later = run(seed=2, steps=18, discount=yamlfile.read(mixed / "config.yaml")["discount"])
    found = labels(kept, other, mixed, later)
    assert sorted(found.values()) == [1, 1, 2] and sum("until 14" in name for name in found) == 1


def test_an_edit_that_made_no_step_leaves_no_mark():
    first, second = run(steps=16), run(seed=1)
    edit("helper.py")
    cli("resume", second)
    edit("helper.py", "2.0", "1.0")
    assert sizes(first, zoo.resume(second, steps=16)) == [2]


def test_a_sweep_does_not_take_a_run_that_was_resumed_with_other_code():
    path = Path("runs/study", min(planned()))
    run(out=path, steps=12, threads=1)
    edit("helper.py")
    cli("resume", path, "--steps", 14)
    edit("helper.py", "2.0", "1.0")
    assert "other code" in refused("sweep", "study.yaml")


def test_branches_of_other_code_are_not_pooled():
    sources = [run(), run(seed=1)]
    edit("helper.py")
    sources.append(run(seed=2))
    assert sizes(*(zoo.train("sac", ENV, source=s, steps=16) for s in sources)) == [1, 2]


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(["sweep", "study.yaml"], marks=pytest.mark.slow),
        ["train", "mine.py", ENV, *flags(**SHORT, threads=1), "--seed", 0, "--seed", 1],
    ],
    ids=lambda words: words[0],
)
def test_runs_that_start_after_an_edit_train_the_code_that_was_started(words, monkeypatch):
    write(mine=agent("", "import helper"))
    expected, run_locally = run(seed=1, threads=1), pool.run_locally

    def after_edits(*arguments, **options):
        edit("mine.py", "reward *", "-reward *")
        edit("terrain.py")
        Path("helper.py").unlink()
        return run_locally(*arguments, **options)

    monkeypatch.setattr(pool, "run_locally", after_edits)
    cli(*words, "--out", "out")
    assert_same_run(next(Path("out").rglob("seed-1")), expected)


def test_agents_whose_helpers_have_one_name_each_get_their_own():
    """Also when they take turns in one process, as on a GPU."""
    from zoo.sweeps.worker import take_turns

    for name, scale in ("a", 2), ("b", 4):
        write({f"{name}/mine": agent("", "import helper"), f"{name}/helper": f"SCALE = {scale}"})
    plan = experiment.load("study.yaml", {"agent": ["a/mine.py", "b/mine.py"], "seed": 0})
    configs = enumerate(plan.runs.values())
    orders = [sweep.Order(c.flat(), Path(f"run{i}"), "", codes=c.codes) for i, c in configs]
    assert set(dict(take_turns(orders, Signals())).values()) == {None}
    assert torch.equal(rewards("run1"), 2 * rewards("run0"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ray", "slurm"])
def test_a_cluster_trains_the_code_that_the_sweep_started_with(kind):
    programs = ["unshare", "ip", *["slurmctld", "munged"] * (kind == "slurm")]
    pytest.importorskip({"ray": "ray", "slurm": "submitit"}[kind])
    if not all(map(shutil.which, programs)) or (kind == "slurm" and os.geteuid()):
        pytest.skip(f"needs {', '.join(programs)}, and root for Slurm")
    # The sweep's own check of the settings makes this edit, before any job starts.
    spoil = "    def setup(self): open('helper.py', 'w').write('SCALE = 5')"
    write(mine=agent("", "import helper") + spoil)
    command = [sys.executable, "-m", "zoo", "sweep", "study.yaml", "--on", kind]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = ROOT / "scripts" / f"with-{kind}"
    subprocess.run([script, *command], env={**os.environ, "PATH": path}, check=True, timeout=400)
    plain = zoo.train("sac", ENV, **SHORT, seed=1, threads=1)
    assert_same_run(next(Path("runs/study").rglob("seed-1")), plain)


def test_a_dry_run_reads_each_runs_settings_a_fixed_number_of_times():
    reads = []

    class Counted(int):
        def __repr__(self):
            reads.append(self)
            return "1"

    for count in 20, 40:
        runs = experiment.load("study.yaml", {"agent": "sac", "seed": [*range(count)]}).runs
        for config in runs.values():
            object.__setattr__(config.run, "eval_episodes", Counted(1))
        sweep.listing(runs, dict.fromkeys(runs, "new"))
    assert 0 < len(reads) <= 2 * (20 + 40)


def test_a_branch_is_compiled_only_if_its_source_was():
    source = api.as_run(train(steps=12, compile=False))
    config = api.configure("redo", source.values["env"], None, source, {"steps": 10**6})
    assert config.learner.compile is False


STATES = {
    "COUNT": ("COUNT = 0", "global COUNT; COUNT += 1"),
    "Mine.count": ("", "Mine.count = getattr(Mine, 'count', 0) + 1"),
    "helper.SCALE": ("import helper", "helper.SCALE *= 0.9"),
    "TOTAL": ("import torch; TOTAL = torch.zeros(2)", "TOTAL.add_(1)"),
    "NOISE": ("import numpy; NOISE = numpy.random.default_rng(0)", "NOISE.random()"),
    "helper.seen": ("", "import helper; vars(helper).setdefault('seen', []).append(reward)"),
}


@pytest.mark.parametrize("name", STATES)
def test_a_resume_names_the_state_that_no_checkpoint_holds(name):
    write(mine=agent(*STATES[name], scale=1))
    begun = run()
    sys.modules.pop("helper", None)  # as in a new process
    assert f"the run had changed {name}, and" in cli("resume", begun, "--steps", 16)


def test_globals_that_come_back_by_themselves_leave_a_resume_exact():
    top = "import os, time\nSTART, SIZES = time.time(), {}"
    write(mine=agent(top, scale=1) + "    def setup(self): SIZES['actions'] = self.action_size")
    assert "bit-exact" not in cli("resume", run(), "--steps", 16)


def as_first_released(path):
    """Take out what later versions have added to a run."""
    first = ROOT / "tests" / "stored" / "format1-cbp"
    known = yamlfile.read(first / "config.yaml")
    text = yamlfile.dump(
        {k: v for k, v in yamlfile.read(path / "config.yaml").items() if k in known}
    )
    (path / "config.yaml").write_text(text)
    state = {key: value for key, value in saved(path).items() if key in saved(first)}
    torch.save(state | {"config": text}, path / "checkpoint.pt")
    record, old = (json.loads((p / "provenance.json").read_text()) for p in (path, first))
    (path / "provenance.json").write_text(json.dumps({key: record[key] for key in old}))
    return path


def test_a_run_from_before_a_setting_existed_is_a_run_with_its_default():
    old, new = (zoo.train("sac", "Pendulum-v1", **SHORT, seed=seed) for seed in (0, 1))
    as_first_released(old)
    branches = [zoo.train("sac", "Pendulum-v1", source=s, steps=16) for s in (old, new)]
    assert sizes(old, new) == sizes(*branches) == [2]
    assert "bit-exact" not in cli("resume", old, "--steps", 16)


def test_an_older_run_of_a_users_file_goes_on_as_a_seed_of_its_fellows():
    first, second = as_first_released(run()), as_first_released(run(seed=1, steps=16))
    assert "bit-exact" not in cli("resume", first, "--steps", 16)
    assert sizes(first, second) == [2] and zoo.evaluate(second)
    edit("mine.py", "reward *", "-reward *")
    assert "was edited" in refused("eval", second)
