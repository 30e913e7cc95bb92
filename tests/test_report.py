"""Reports: the statistics, the pooling, and other people's CSV files."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TOY, cli, images, refused, rows, train
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

import zoo
from zoo.errors import ZooError
from zoo.reports import plots, stats, tables, text
from zoo.reports.comparison import compare
from zoo.reports.curves import read_curves
from zoo.reports.groups import pooled
from zoo.reports.runs import read_run

CLEAN = """agent,env,replay_ratio,seed,step,return
a,walker-run,8,0,5000,10.5
a,walker-run,8,0,10000,1230.5
a,walker-run,8,1,5000,20.5
a,walker-run,8,1,10000,50.5
b,walker-run,8,0,5000,1
b,walker-run,8,0,10000,60
b,walker-run,8,1,5000,3
b,walker-run,8,1,10000,40
"""
scores = st.lists(st.integers(0, 9), min_size=2, max_size=8).map(np.array)


def saved_as(content, name="theirs.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def labels(*runs):
    return [(g.label(), len(g.runs)) for g in pooled([read_run(run) for run in runs], [])]


def test_hand_worked_cases():
    assert stats.iqm([np.array([0, 1, 2, 100]), np.array([3, 4, 5, -50])]).value == 2.5
    first, second = [np.array([1, 3]), np.array([9, 9])], [np.array([1, 2]), np.array([0, 0])]
    assert stats.improvement(first, second).value == ((0.5 + 0 + 1 + 1) / 4 + 1) / 2
    assert stats.area(np.array([1, 2, 5]), np.array([0, 4, 4])) == (2 + 12) / 4
    assert np.isnan(stats.iqm([np.array([3.0])]).low)


def test_the_bootstrap_never_mixes_tasks():
    assert stats.iqm([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


@given(scores, scores)
def test_the_chance_of_improvement_is_mann_whitneys(x, y):
    expected = scipy_stats.mannwhitneyu(x, y).statistic / len(x) / len(y)
    assert stats.improvement([x], [y]).value == pytest.approx(expected)


def test_the_interval_is_that_of_scipys_bootstrap():
    rng = np.random.default_rng(1)
    strata = [rng.normal(mean, 1, count) for mean, count in ((0, 12), (1, 20), (3, 9))]

    def middle_half(*samples):
        return np.sort(np.concatenate(samples))[10:-10].mean()

    expected = scipy_stats.bootstrap(strata, middle_half, method="percentile", rng=rng)
    assert stats.iqm(strata) == pytest.approx(
        (middle_half(*strata), *expected.confidence_interval), abs=0.04
    )


def test_a_report_of_curves_has_every_part_and_reads_its_own_csv():
    cli("report", saved_as(CLEAN), "--out", "out")
    page = Path("out/report.md").read_text()
    assert "| walker-run | b | 2 | 10,000 | 50.0 ± 14.1 | 50.0 [40.0, 60.0] | 26.0 ± 6.4 |" in page
    assert "| 1. a | – | 0.75 [" in page
    assert r"walker-run & b & 2 & 10,000 & 50.0 $\pm$ 14.1" in Path("out/table.tex").read_text()
    for name in ("returns", "iqm", "improvement"):
        assert f"({name}.png)" in page and Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
    means = pd.read_csv("out/means.csv").query("label == 'a' and at == 5000").iloc[0]
    assert (means["mean"], means["sd"], means["seeds"]) == (15.5, pytest.approx(50**0.5), 2)
    assert summary(Path("out/curves.csv")) == summary(Path("theirs.csv"))
    assert "its own input" in refused("report", "out/curves.csv", "--out", "out")


def summary(path):
    return tables.results(pooled(read_curves(path), [])).to_dict()


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "My results,,\n\n" + CLEAN.replace("\n", ",,\n") + ",,,,,\n",
        CLEAN.replace("agent,env,replay_ratio", "Agent,ENV,Replay Ratio"),
        CLEAN.replace("5000", "5.00E+03").replace("8,0,5", "8,0.0,5"),
        "\n".join([CLEAN.splitlines()[0], *reversed(CLEAN.splitlines()[1:])]),
        "".join(f"{n or 'time'},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
    ids=range(9),
)
def test_a_csv_as_spreadsheets_save_it(content):
    assert summary(saved_as(content)) == summary(saved_as(CLEAN))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1230.5", '"1,230.5"'), "line 3: return is '1,230.5'"),
        (CLEAN.replace(",", ";").replace("5000", "5.000"), "line 2: step is '5.000'"),
        (CLEAN.replace("10.5", "10,5"), "decimal comma"),
        (CLEAN.replace("10.5", ""), "line 2 has no return"),
        (CLEAN.replace("10.5", "#N/A"), "line 2"),
        (CLEAN + "b,walker-run,8,1,10000,41", "line 10 repeats"),
        (CLEAN.replace("return", "reward"), "needs a header"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("b,", "é,").encode("cp1252"), "UTF-8"),
    ],
    ids=range(9),
)
def test_an_ambiguous_csv_is_refused(content, message):
    assert message in refused("report", saved_as(content), "--out", "out")


def test_a_lone_group_of_three_digits_is_not_guessed():
    with pytest.raises(ZooError, match="thousands"):
        read_curves(saved_as("agent;env;seed;step;return\na;b;0;1;1,234"))


def test_a_further_column_is_a_setting():
    lines = CLEAN.replace("b,", "a,").splitlines()
    content = "".join(f"{line},{'lr' if n == 0 else 1 + (n > 4)}\n" for n, line in enumerate(lines))
    assert list(summary(saved_as(content))["agent"].values()) == ["a, lr=1", "a, lr=2"]


def test_names_stay_plain_text():
    name = "=1+1|<b>$x$ _a_ [l](u) 5%&\\"
    cli("report", saved_as(CLEAN.replace("a,", f"{name},")), "--out", "out")
    escaped = r"=1+1\|\<b\>\$x\$ \_a\_ \[l](u) 5%\&\\"
    assert f"| {escaped} |" in Path("out/report.md").read_text()
    assert text.latex("$x_1 & 5%\\") == r"\$x\_1 \& 5\%\textbackslash{}"
    assert text.latex(name) in Path("out/table.tex").read_text()
    assert rows("out", "curves")[0]["agent"] == f"'{name}"
    assert read_curves(Path("out/curves.csv"))[0].agent == name


def test_only_seeds_are_pooled_and_the_label_names_what_differs():
    sac = [train(seed=0, steps=1), train(seed=1, steps=1, checkpoint_minutes=1)]
    r3 = [train("r3-init", beta=beta, steps=1) for beta in (10, 2)]
    others = [train(agent, steps=1) for agent in ("redo", "adalin", "r3-new")]
    assert labels(*r3, *others, *sac) == [
        ("sac", 2),
        ("redo", 1),
        ("r3-init, beta=2", 1),
        ("r3-init, beta=10", 1),
        ("r3-new", 1),
        ("adalin", 1),
    ]
    assert labels(sac[0], train("redo", steps=1, discount=0.5)) == [
        ("sac", 1),
        ("redo, discount=0.5", 1),
    ]
    assert labels(sac[0], shutil.copytree(sac[0], Path("copy"))) == [("sac", 1)]


def test_a_report_of_runs_shows_drops_marks_the_unfinished_and_takes_both_kinds():
    runs = [train("sr-sac", period=12, seed=seed) for seed in range(3)]
    table = runs[2] / "returns.csv"
    table.write_text(table.read_text()[:-30])  # in the middle of its last row
    zoo.train_continual("redo", "permuted-mnist", data=images(), tasks=2)
    cli("report", "runs", saved_as(CLEAN), "--out", "out")
    page = Path("out/report.md").read_text()
    drops = [
        np.mean(
            [
                float(r["return_before"]) - float(r["return_after"])
                for r in rows(run, "interventions")
            ]
        )
        for run in runs[:2]
    ]
    line = next(line for line in page.splitlines() if "| sr-sac |" in line)
    mean, sd = line.split("|")[-2].strip().split(" ± ")
    digits = len(mean.partition(".")[2])
    assert "2 + 1 unfinished" in line and f"{runs[2]} (step 20)" in page.replace("\\", "")
    assert (float(mean), float(sd)) == pytest.approx(
        (np.mean(drops), np.std(drops, ddof=1)), abs=0.5 * 10**-digits
    )
    for name in ("drops", "plasticity-actor", "plasticity-critic", "supervised-test_accuracy"):
        assert f"({name}.png)" in page
    again = read_curves(Path("out/curves.csv"))
    assert sorted((run.agent, run.finished, len(run.curve)) for run in again)[4:] == [
        ("redo", True, 2),
        ("sr-sac", False, 1),
        ("sr-sac", True, 2),
        ("sr-sac", True, 2),
    ]


def test_runs_of_different_lengths_are_compared_at_the_same_step():
    longer = CLEAN + "b,walker-run,8,0,15000,9999\nb,walker-run,8,1,15000,9999\n"
    comparison = compare(pooled(read_curves(saved_as(longer)), []))
    lists = [[(r.label, r.estimate.value, r.where) for r in k.rows] for k in comparison.rankings]
    assert lists == [
        [("b", 9999, "at step 15,000")],
        [("a", 640.5, "at step 10,000"), ("b", 50, "at step 10,000")],
    ]
    chance = comparison.chances["a", "b"]
    assert (chance.estimate.value, chance.where) == (0.75, "on walker-run at step 10,000")


def test_tasks_on_different_scales_weigh_the_same():
    lines = ["agent,env,seed,step,return", "a,x,0,1,0", "b,x,0,1,1", "a,y,0,1,900", "b,y,0,1,100"]
    comparison = compare(pooled(read_curves(saved_as("\n".join(lines))), []))
    assert [row.estimate.value for row in comparison.rankings[0].rows] == [0.5, 0.5]


def test_a_path_without_runs_is_refused():
    assert "no run" in refused("report", ".", "--out", "out")
    assert "There is no" in refused("report", "nowhere", "--out", "out")


def test_a_known_setting_separates_curves_whose_steps_differ():
    content = "agent,env,replay_ratio,seed,step,return\na,x,8,0,5,1\na,x,128,0,4,9"
    assert len(read_curves(saved_as(content))) == 2


def test_accuracies_are_compared_like_with_like():
    header = "method,benchmark,seed,task,online_accuracy,test_accuracy"
    groups = pooled(read_curves(saved_as(f"{header}\na,x,0,1,0.5,0.9\nb,x,0,1,0.5,")), [])
    assert compare(groups).chances["a", "b"].estimate.value == 0.5


def test_other_data_and_other_histories_are_not_seeds():
    runs = [
        zoo.train_continual("none", "permuted-mnist", data=images(seed), tasks=1, seed=seed)
        for seed in (0, 1)
    ]
    assert [count for _, count in labels(*runs)] == [1, 1]
    sources = [train(agent, steps=2, seed=s) for s, agent in enumerate(["sac", "sac", "sr-sac"])]
    branches = [zoo.train("redo", TOY, source=source, steps=3) for source in sources]
    assert [count for _, count in labels(*branches)] == [2, 1]


@pytest.mark.parametrize("lowest", [0, -1_000, -900_000])
def test_an_axis_label_stays_inside_the_figure_beside_long_numbers(lowest):
    with plots.styled():
        figure, (axes,) = plots.panels(1, 1)
        axes.set(ylabel="return", ylim=(lowest, 1))
        plots.arrange(figure, {"sac": axes.plot([])[0]})
        assert figure.get_tightbbox().x0 > 0
