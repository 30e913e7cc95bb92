"""A report's options, and other programs' logs."""

import csv
import io
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, refused, rows, train
from scipy import stats as scipy_stats

import zoo
from zoo.reports import figures, plots, sharing, stats

SCORES = {"ours": [-1.0, -2, -6], "theirs": [-7.0, -8, -9], "third": [-3.0, -4, -20]}
LONG = """,exp_name,env_name,seed,metric,env_step,value
0,xqc,reach,0,avg_return,0.0,1.5
1,xqc,reach,0,avg_return,500.0,20.5
2,xqc,reach,0,avg_success,0.0,0.0
3,xqc,reach,0,avg_success,500.0,0.25
"""
MONITOR = '#{"t_start": 1700000000.5, "env_id": "reach"}\nr,l,t\n1.5,200,0.5\n20.5,300,1.25\n'
TENSORBOARD = "Wall time,Step,Value\n1700000000.5,200,1.5\n1700000001.25,500,20.5\n"
WANDB = """"global_step","a - _step","a - charts/episodic_return","a - charts/episodic_return__MIN","b - charts/episodic_return"
"200","1","1.5","1.5",""
"300","","","","7"
"500","2","20.5","20.5","20.5"
"""  # noqa: E501


@pytest.fixture
def drawn(monkeypatch):
    """The figures by name, and no files."""
    found = {}
    monkeypatch.setattr(
        plots, "save", lambda x, path, legend, _: found.update({path.name: (x, legend)})
    )
    return found


@pytest.fixture
def table():
    lines = [
        f"{a},t,{s},{x},{y * x / 10}"
        for a in SCORES
        for s, y in enumerate(SCORES[a])
        for x in (5, 10)
    ]
    Path("t.csv").write_text("\n".join(["agent,env,seed,step,return", *lines]))
    return "t.csv"


def test_labels_order_colours_and_baseline(table, drawn):
    words = "--label", "third", "R3 (β=1)", "--order", "R3 (β=1)", "--order", "theirs"
    cli("report", table, "--out", "r", *words, "--color", "third", "teal", "--baseline", "theirs")
    legend = drawn["returns"][1]
    assert (
        list(legend) == ["R3 (β=1)", "theirs", "ours"] and legend["R3 (β=1)"].get_color() == "teal"
    )
    assert "beating theirs" in drawn["improvement"][0].axes[0].get_xlabel()
    lines = Path("r/table.tex").read_text().splitlines()[4:7]
    assert [r"\textbf{$-$3.0 $\pm$ 2.6}" in line for line in lines] == [False, False, True]
    assert r"\textbf" not in lines[0] + lines[1]


@pytest.mark.parametrize("band", ["sd", "se", "ci", "range"])
def test_each_band(band):
    values = np.array(SCORES["ours"])
    half = {"sd": values.std(ddof=1), "se": scipy_stats.sem(values)}.get(band, 0)
    others = {"ci": scipy_stats.ttest_1samp(values, 0).confidence_interval(), "range": (-6, -1)}
    found = [edge[0] for edge in figures.edges(np.array([values], float), band)]
    assert found == pytest.approx(list(others.get(band, (-3 - half, -3 + half))))


def test_a_profile_weighs_each_task_alike():
    found = stats.profile([np.array([1.0, 2, 3, 4]), np.array([4.0])], np.array([0, 2, 4]))
    assert found.tolist() == [1, 0.75, 0]


@pytest.mark.parametrize(("x", "column"), [("updates", "updates"), ("time", "seconds")])
def test_the_x_axis(x, column, drawn):
    runs = [train(seed=seed, replay_ratio=2) for seed in (0, 1)]
    zoo.report(runs, out="r", x=x)
    expected = np.mean([[float(row[column]) for row in rows(run, without="")] for run in runs], 0)
    [axes] = drawn["returns"][0].axes
    assert axes.get_xlabel() == column and axes.lines[0].get_xdata() == pytest.approx(expected)


def test_a_label_names_no_default_that_the_user_never_set():
    short = {"steps": 2, "eval_episodes": 1, "hidden_units": 8, "device": "cpu"}
    runs = [
        zoo.train(agent, "Pendulum-v1", **short) for agent in ("sac", "simba", "injection-both")
    ]
    runs.append(zoo.train("sac", "Pendulum-v1", layer_norm=True, **short))
    labels = set(zoo.curves(runs)["report_label"])
    assert labels == {"sac", "sac, layer_norm=true", "simba", "injection-both"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--label", "our", "x"], "Did you mean ours"),
        (["--label", "ours", "theirs"], "Two labels"),
        (["--baseline", "none"], "The labels are"),
        (["--color", "ours", "blu"], "no colour"),
        (["--band", "wide"], "band cannot be"),
        (["--x", "time"], "has no seconds"),
        (["--measure", "success"], "no metric"),
    ],
)
def test_a_bad_option_is_refused(words, cause, table):
    assert cause in refused("report", table, "--out", "r", *words)


@pytest.mark.skipif(sys.platform != "linux", reason="only there is the work shared")
def test_a_report_is_the_same_when_processes_share_its_work(monkeypatch):
    runs = [train(agent, seed=seed) for agent in ("sac", "redo") for seed in (0, 1)]
    zoo.report(runs, out="alone")
    monkeypatch.setattr(sharing, "LARGE", 2)
    monkeypatch.setattr(sharing, "free_cores", lambda: 2)
    real, parent = plots.save, os.getpid()
    monkeypatch.setattr(plots, "save", lambda *x: os.getpid() != parent and real(*x))
    zoo.report(runs, out="shared")
    alone, shared = (
        {x.name: x.read_bytes() for x in Path(out).iterdir() if x.suffix != ".pdf"}
        for out in ("alone", "shared")
    )
    assert "plasticity-actor.png" in alone and alone == shared
    Path(runs[0], "returns.csv").write_text("step,return\nx,y\n")
    assert "not as the run wrote it" in refused("report", *runs, "--out", "shared")


@pytest.mark.skipif(sys.platform != "linux", reason="only there is the work shared")
def test_shared_work_names_a_killed_process_and_runs_inside_a_pool(monkeypatch):
    monkeypatch.setattr(sharing, "free_cores", lambda: 2)
    with pytest.raises(zoo.ZooError, match="killed"):
        sharing.shared([int, lambda: os._exit(9)], sharing.LARGE)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(sharing.shared, ([int, str], sharing.LARGE)) == [0, ""]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only there is the work shared")
def test_the_processes_of_a_killed_report_end_too():
    script = """import os, time
from zoo.reports import sharing
sharing.free_cores = lambda: 2
sharing.shared([lambda: time.sleep(99), lambda: os.kill(os.getppid(), 9)], sharing.LARGE)"""
    # This waits until every process has closed the output.
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert result.returncode == -9


def test_a_monitors_task_is_the_one_of_env_with_its_module():
    Path("monitor.csv").write_text(MONITOR)
    for given, task in ("mine:reach", "mine:reach"), ("mine:push", "reach"):
        assert {*zoo.curves("monitor.csv", agent="a", env=given)["env"]} == {task}


def in_a_spreadsheet(text):
    """As one with decimal commas saves it: with a mark, semicolons, and rows of equal length."""
    table, saved = list(csv.reader(io.StringIO(text))), io.StringIO()
    for row in table:
        cells = [x.removesuffix(".0").replace(".", ",") if x[:1].isdigit() else x for x in row]
        csv.writer(saved, delimiter=";").writerow(cells + [""] * (max(map(len, table)) - len(row)))
    return "\ufeff" + saved.getvalue()


@pytest.mark.parametrize("save", [str, in_a_spreadsheet])
@pytest.mark.parametrize(
    ("text", "names", "steps"),
    [
        (LONG, {}, [0, 500]),
        (MONITOR, {"agent": "xqc"}, [200, 500]),
        ("sep=,\n" + MONITOR, {"agent": "xqc"}, [200, 500]),
        (TENSORBOARD, {"agent": "xqc", "env": "reach"}, [200, 500]),
        (WANDB, {"agent": "xqc", "env": "reach"}, [200, 500]),
        ("seed,step,return\n0,200,1.5\n0,500,20.5", {"agent": "xqc", "env": "reach"}, [200, 500]),
    ],
    ids=["long", "monitor", "monitor-sep", "tensorboard", "wandb", "unnamed"],
)
def test_each_layout_of_csv(text, names, steps, save):
    Path("theirs.csv").write_text(save(text), "utf-8", newline="")
    table = zoo.curves("theirs.csv", **names)
    assert table["seed"].nunique() == 1 + (text is WANDB)
    found = table[["agent", "env", "step", "return"]].head(2).to_numpy().tolist()
    assert found == [["xqc", "reach", *point] for point in zip(steps, (1.5, 20.5), strict=True)]
    if names:
        assert "--agent NAME" in refused("report", "theirs.csv", "--out", "r")


def test_runs_of_one_name_in_two_exports_stay_apart():
    for name in "ab":
        Path(f"{name}.csv").write_text(WANDB)
    table = zoo.curves(["a.csv", "b.csv"], env="t", agents={"a.csv": "A", "b.csv": "B"})
    assert table.groupby("agent")["seed"].nunique().to_dict() == {"A": 2, "B": 2}


def test_the_metrics_of_the_long_layout_stay_apart():
    Path("long.csv").write_text(LONG)
    assert zoo.curves("long.csv", measure="success")["success"].tolist() == [0, 0.25]


def test_a_vector_environments_monitors_are_one_run_and_folders_are_seeds():
    for name in ("sac/a/0.", "sac/a/1.", "sac/b/", "ppo/"):
        Path("logs", name + "monitor.csv").parent.mkdir(parents=True, exist_ok=True)
        Path("logs", name + "monitor.csv").write_text(MONITOR)
    table = zoo.curves("logs", agent="sac", agents={"logs/ppo": "ppo"})
    steps = table.groupby(["agent", "seed"])["step"].agg(list).tolist()
    assert steps == [[200, 500], [200, 400, 700, 1000], [200, 500]]


def test_cleanrls_folders_name_their_runs():
    from torch.utils.tensorboard import SummaryWriter

    for seed in (1, 2):
        with SummaryWriter(f"runs/Hopper-v5__sac_continuous_action__{seed}__1700000000") as writer:
            for step, value in (10, 1), (10, 3), (20, seed):
                writer.add_scalar("charts/episodic_return", value, step)
                writer.add_scalar("losses/alpha", 0.5, step)
    table = zoo.curves("runs", agent="for-those-without-a-name")
    assert table["return"].tolist() == [2, 1, 2, 2]
    assert {*table["agent"], *table["env"]} == {"sac_continuous_action", "Hopper-v5"}
    assert set(zoo.curves("runs", measure="losses/alpha")["losses/alpha"]) == {0.5}


@pytest.mark.slow
def test_a_run_of_stable_baselines_and_one_of_ours_stand_in_one_figure(drawn):
    import gymnasium as gym
    from stable_baselines3 import SAC
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.monitor import Monitor

    Path("sb3").mkdir()
    training = Monitor(gym.make("Pendulum-v1"), "sb3")
    judge = EvalCallback(Monitor(gym.make("Pendulum-v1")), None, None, 2, 200, "sb3")
    SAC("MlpPolicy", training, learning_starts=395, seed=0).learn(400, judge)
    ours = train(env="Pendulum-v1", steps=400, warmup_steps=395, eval_every=200)
    cli(
        "report",
        ours,
        "sb3",
        "sb3/monitor.csv",
        "--agent",
        "SB3",
        "--env",
        "Pendulum-v1",
        "--out",
        "r",
    )
    [axes], legend = drawn["returns"][0].axes, drawn["returns"][1]
    assert set(legend) == {"sac", "SB3 (evaluations)", "SB3 (monitor)"}
    for line, values in zip(
        axes.lines[1:],
        [np.mean(judge.evaluations_results, 1), training.episode_returns],
        strict=True,
    ):
        assert line.get_ydata() == pytest.approx(values, rel=1e-5)
