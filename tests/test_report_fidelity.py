"""A report drops, cuts and pools nothing without saying so. These tests read only its files."""

import itertools
import re
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, images, refused, train
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean

import zoo
from zoo.config import yamlfile
from zoo.reports import plots
from zoo.reports.curves import read_curves
from zoo.reports.report import write_report

HEADER = ["agent", "env", "seed", "step", "return"]
BASE = pd.DataFrame(
    [
        (agent, "big maze", seed, step, step * (seed + 1) + 100 * (agent == "b"))
        for agent, seed, step in itertools.product("ab", range(4), (10, 20, 30, 40))
    ],
    columns=HEADER,
)


@pytest.fixture(autouse=True)
def figures(monkeypatch):
    """The latest report's figures by name. Writing them out would take most of the time."""
    drawn = {}
    monkeypatch.setattr(plots, "save", lambda figure, path, *_: drawn.update({path.name: figure}))
    return drawn


def saved(table, name="theirs.csv"):
    table = table if isinstance(table, pd.DataFrame | str) else pd.DataFrame(table, columns=HEADER)
    Path(name).write_text(table if isinstance(table, str) else table.to_csv(index=False), "utf-8")
    return Path(name)


def report(*paths, out="out"):
    return write_report([*map(Path, paths)], Path(out)).read_text("utf-8").replace("\\", "")


def results(page):
    """The page's first table, as text."""
    head, _, *rows = re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0].splitlines()
    return pd.DataFrame([row[2:-2].split(" | ") for row in rows], columns=head[2:-2].split(" | "))


def cells(page, *columns):
    return [tuple(row) for row in results(page)[[*columns]].to_numpy()]


def notes(page):
    return page.partition("## Notes")[2]


def stored(name, curve, **changes):
    """A run as the first format stored it, with other settings and returns."""
    folder = Path("runs", name)
    folder.mkdir(parents=True)
    values = yamlfile.read(ROOT / "tests/stored/format1-cbp/config.yaml")
    values |= {"steps": max(curve), **changes}
    (folder / "config.yaml").write_text(yamlfile.dump(values))
    lines = ["step,return", *(f"{step},{value}" for step, value in curve.items())]
    (folder / "returns.csv").write_text("\n".join(lines) + "\n")
    return folder


# Any start, spacing and length


@st.composite
def curves(draw):
    """Labels of any length. The seeds of one stop within a logging interval of each other."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    scale, rows = 10.0 ** draw(st.integers(-4, 4)), []
    for env, agent in itertools.product(
        *(names[: draw(st.integers(1, 2))] for names in ("xy", "ab"))
    ):
        start = draw(st.sampled_from([0, 1, 5_000, 123_457]))
        gaps = draw(st.lists(st.integers(2, 50_000), max_size=8))
        jitter = min(gaps) if gaps and draw(st.booleans()) else 1
        for seed in range(draw(st.integers(1, 6))):
            steps = np.cumsum([start, *gaps]) + rng.integers(
                max(1, jitter // 2), size=len(gaps) + 1
            )
            rows += [(agent, env, seed, step, scale * rng.normal(1)) for step in steps]
    table = pd.DataFrame(rows, columns=HEADER)
    return table.sample(frac=1, random_state=rng) if draw(st.booleans()) else table


def rounds_to(text, value):
    return abs(float(text) - value) <= 0.5001 * 10 ** -len(text.partition(".")[2])


@given(curves())
def test_the_table_is_what_plain_pandas_gives(table):
    def area(rows):
        width = np.ptp(rows["step"])
        return np.trapezoid(rows["return"], rows["step"]) / width if width else rows["return"].sum()

    seeds = table.sort_values("step").groupby(["env", "agent", "seed"])[["step", "return"]]
    labels = seeds.last().assign(area=seeds.apply(area)).groupby(["env", "agent"])

    with tempfile.TemporaryDirectory(dir=".") as place:
        page = report(saved(table, f"{place}/theirs.csv"), out=place)
    found = results(page).set_index(["env", "agent"])
    assert [*found.index] == [*labels.groups]
    for name, own in labels:
        row = found.loc[name]
        assert row["seeds"] == str(len(own))
        ends = row["last step"].replace(",", "").split("–")
        assert (int(ends[0]), int(ends[-1])) == (own["step"].min(), own["step"].max())
        assert rounds_to(row["IQM [95%]"].split()[0], trim_mean(own["return"], 0.25))
        for column, values in ("final", own["return"]), ("area", own["area"]):
            mean, _, sd = row[column].partition(" ± ")
            assert rounds_to(mean, values.mean())
            assert rounds_to(sd, values.std()) if len(own) > 1 else not sd
    for _, means in labels["return"].mean().groupby("env"):
        printed = found.loc[means.index, "final"].str.split().str[0].astype(float)
        assert (printed - means).abs().max() <= 0.011 * means.abs().max()


def test_a_curve_from_step_0_is_whole():
    page = report(saved([("a", "x", 0, 0, 7), ("a", "x", 0, 500, 981)]))
    assert cells(page, "last step", "final", "area") == [("500", "981.0", "494.0")]


def test_published_curves_stay_whole_beside_short_runs(figures):
    stored("ours", {20: 30, 40: 50}, env="dog-stand")
    theirs = saved([("xqc", "dog-stand", 0, 0, 20), ("xqc", "dog-stand", 0, 1000, 1020)])
    page = report("runs", theirs)
    assert cells(page, "last step", "final") == [("40", "50.0"), ("1,000", "1020.0")]
    assert "- xqc (theirs): 1020.0 at step 1,000\n" in page
    assert "- cbp: 50.0 at step 40\n- xqc (theirs): 60.0 at step 40 (interpolated)\n" in page
    ends = {
        name: [line.get_xydata()[-1].tolist() for line in figures[name].axes[0].lines]
        for name in ("returns", "returns-start")
    }
    assert ends == {"returns": [[40, 50], [1000, 1020]], "returns-start": [[40, 50], [40, 60]]}


def test_seeds_logged_at_the_ends_of_episodes_all_count():
    logs = [{480: 0, 930: 30}, {510: 0, 1000: 60}, {300: 0, 650: 35, 990: 120}]
    page = report(saved([("a", "x", n, *p) for n, log in enumerate(logs) for p in log.items()]))
    assert cells(page, "seeds", "last step", "final") == [("3", "930–1,000", "70.0 ± 45.8")]
    means = pd.read_csv("out/means.csv").set_index("at")
    assert means.loc[650, "mean"] == pytest.approx((30 * 170 / 450 + 60 * 140 / 490 + 35) / 3)
    assert means.loc[1000, ["mean", "seeds"]].tolist() == [70, 3] and "interpolated" in notes(page)


def test_a_seed_that_stopped_early_is_named():
    page = report(saved(BASE.query("not (agent == 'a' and seed == 3 and step == 40)")))
    assert cells(page, "seeds", "final")[0] == ("3 + 1 unfinished", "80.0 ± 40.0")
    assert "theirs.csv, seed 3 (step 30)" in notes(page)


@pytest.mark.parametrize(
    ("finals", "printed"),
    [
        ((0.96, 1), ["0.96", "1.00"]),
        ((0.00012, -0.00034), ["0.000120", "-0.000340"]),
        ((981.01, 981.04), ["981.01", "981.04"]),
        ((-0.001, 900), ["0.0", "900.0"]),
    ],
)
def test_digits_follow_the_scale_of_each_task(finals, printed, figures):
    rows = [(agent, "x", 0, 1, final) for agent, final in zip("ab", finals, strict=True)]
    page = report(saved([*rows, ("c", "y", 0, 1, 5000)]))
    assert cells(page, "final", "IQM [95%]", "area") == [(p, p, p) for p in [*printed, "5000.0"]]
    for agent, text in zip("ab", printed, strict=True):
        assert f"- {agent}: {text} " in page
        latex = Path("out/table.tex").read_text().replace("$-$", "-")
        assert f"& {text} & {text} & {text} &" in re.sub(r"\\textbf{(.*?)}", r"\1", latex)
    for axis in figures["returns"].axes[0].yaxis, figures["iqm"].axes[0].xaxis:
        ticks = [float(tick.get_text().replace("−", "-")) for tick in axis.get_ticklabels()]
        assert ticks == pytest.approx(axis.get_ticklocs(), abs=1e-12)


# Runs of several lengths, on several tasks


def long_runs(env="Pendulum-v1", steps=1000):
    for (agent, gain), seed in itertools.product([("sac", 0), ("redo", 100)], range(2)):
        curve = {10: 5 - gain, steps: 500 + gain + 10 * seed}
        stored(f"{env}-{agent}-{seed}", curve, agent=agent, env=env, seed=seed)


def test_a_short_trial_moves_no_figure_of_the_long_runs(figures):
    long_runs()
    stored("trial", {10: 1}, agent="sac")
    page = report("runs")
    assert "- sac, steps=1000: 505.0 [500.0, 510.0] at step 1,000\n" in page
    assert "- redo, steps=1000: 605.0 [600.0, 610.0] at step 1,000\n" in page
    assert "- sac, steps=10: 1.0 at step 10\n" in page
    assert "| 3. redo, steps=1000 | 0.00 | 1.00 [1.00, 1.00] | – |" in page
    assert "at step 10: 1 and 2, 1 and 3." in page and "at step 1,000: 2 and 3." in page
    for name in ("iqm", "improvement"):
        titles = [" ".join(axes.get_xlabel().split()) for axes in figures[name].axes]
        assert [re.search(r"at step ([\d,]+),", title)[1] for title in titles] == ["1,000", "10"]
    assert "beating sac, steps=1000" in titles[0]


@pytest.mark.parametrize("steps", [1000, 3000])
def test_a_short_trial_on_one_task_leaves_the_iqm_over_all_tasks(steps):
    def overall(page):
        lines = page.partition("Over Hopper-v5, Pendulum-v1")[2].split("\n\n")[1]
        return re.findall(r": (\d.*)", lines)

    long_runs()
    long_runs("Hopper-v5", steps)
    page = report("runs")
    assert ("sac differs between its tasks in steps" in notes(page)) == (steps != 1000)
    stored("trial", {10: -900}, agent="sac")
    assert overall(report("runs")) == overall(page) and len(overall(page)) == 2


def test_a_label_with_fewer_tasks_takes_none_from_the_others():
    rows = [("a", "walker-run", 0, 1, 100), ("a", "hopper-stand", 0, 1, 300)]
    page = report(saved([*rows, ("b", "walker-run", 0, 1, 150)]))
    assert "Over hopper-stand, walker-run:\n\n- a: 200.0 at step 1\n\n" in page
    assert "Over walker-run:\n\n- a: 100.0 at step 1\n- b: 150.0 at step 1\n" in page


def test_points_without_a_finite_score_are_named():
    for seed, curve in enumerate([{10: 10, 20: "nan"}, {10: "inf", 20: 30}, {20: "nan"}]):
        stored(str(seed), curve, seed=seed)
    page = report("runs")
    assert cells(page, "seeds", "last step", "final") == [
        ("2 + 1 unscored", "10–20", "20.0 ± 14.1")
    ]
    assert all(f"{Path('runs', seed)} has no finite return" in notes(page) for seed in "012")
    assert pd.read_csv("out/curves.csv")["return"].tolist() == [10, 30]


def test_a_run_whose_table_repeats_a_step_is_refused():
    table = stored("run", {10: 1, 20: 2}) / "returns.csv"
    table.write_text(table.read_text() + "20,9\n")
    assert "steps do not rise" in refused("report", "runs", "--out", "out")


# What is pooled


@pytest.mark.parametrize("supervised", [False, True])
def test_a_run_from_before_a_setting_pools_with_its_default(supervised):
    if supervised:
        first = zoo.train_continual("redo", "permuted-mnist", data=images(), tasks=1)
    else:
        first = train("redo", steps=1)
    values = yamlfile.read(first / "config.yaml")
    assert values.pop("adam_beta2") == 0.999 and values.pop("snapshot_every") == 0
    for seed, more in (1, {}), (2, {"adam_beta2": 0.9}):
        config = shutil.copytree(first, Path("runs", str(seed))) / "config.yaml"
        config.write_text(yamlfile.dump(values | {"seed": seed} | more))
    assert cells(report("runs"), "method" if supervised else "agent", "seeds") == [
        ("redo, adam_beta2=0.9", "1"),
        ("redo, adam_beta2=0.999", "2"),
    ]


def test_the_order_of_keyword_arguments_parts_no_seeds():
    stored("0", {10: 1}, seed=0, env_kwargs={"g": 1, "m": 2})
    stored("1", {10: 1}, seed=1, env_kwargs={"m": 2, "g": 1})
    assert cells(report("runs"), "agent", "seeds") == [("cbp", "2")]


def test_a_label_names_a_setting_that_only_some_curves_have():
    table = BASE.assign(agent="a", beta=BASE["agent"].map({"a": 1, "b": 2}))
    page = report(saved(table.assign(trick=BASE["agent"].map({"a": "on"}))))
    assert cells(page, "agent") == [("a, beta=1, trick=on",), ("a, beta=2",)]


def test_a_label_names_an_argument_that_only_one_agents_environment_got():
    stored("0", {10: 1}, agent="sac")
    record = stored("1", {10: 1}, agent="redo") / "provenance.json"
    record.write_text('{"env_arguments": {"g": 2}}')
    assert cells(report("runs"), "agent") == [("sac",), ("redo, env.g=2",)]


def test_files_of_one_name_are_not_pooled():
    late = BASE.assign(seed=BASE["seed"] + 10)
    page = report(saved(BASE, "x.csv"), saved(late.to_csv(sep="\t", index=False), "x.tsv"))
    assert cells(page, "agent", "seeds")[::2] == [("a (x.csv)", "4"), ("a (x.tsv)", "4")]


def test_a_report_of_its_own_curves_has_the_same_table():
    stored("0", {10: 1, 20: 2}, seed=0, agent="mine.py", trick=1)
    stored("1", {10: 3, 20: 4}, seed=1, agent="mine.py", trick=2)
    stored("later", {30: 5, 40: 6}, seed=0, agent="mine.py", trick=1)
    stored("behind", {10: 7}, seed=2, agent="mine.py", trick=2, steps=20)
    before = results(report("runs"))
    assert len(before) == 3
    assert results(report("out/curves.csv", out="again")).equals(before)


ROW = np.arange(len(BASE))
FURTHER = {
    "run_id": BASE["agent"] + BASE["seed"].astype(str),
    "rng_key": BASE["seed"] * 7919,
    "source": "logs/" + BASE["seed"].astype(str),
    "device": np.where(BASE["seed"] < 2, "cpu", "cuda"),
    "comment": np.where(ROW == 5, "look", ""),
    "wall_time": ROW * 1.5,
    "learning_rate": 1 / BASE["step"],
    "batch_size": np.where(BASE["step"] < 25, 64, 128),
    "replay_ratio": np.where(BASE["step"] < 25, 1, 2),
    "after_reset": BASE["step"] % 20 == 0,
}
ORDERS = {
    "by seed": lambda table: table,
    "by step": lambda table: table.sort_values("step", kind="stable"),
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("order", ["by seed", "shuffled"])
@pytest.mark.parametrize("column", FURTHER)
def test_a_column_that_is_no_setting_changes_nothing_and_is_named(column, order):
    page = report(saved(ORDERS[order](BASE.assign(**{column: FURTHER[column]}))))
    assert cells(page, "agent", "seeds", "final", "area") == [
        ("a", "4", "100.0 ± 51.6", "62.5 ± 32.3"),
        ("b", "4", "200.0 ± 51.6", "162.5 ± 32.3"),
    ]
    assert re.search(f"{column} .* is ignored", notes(page))


@pytest.mark.parametrize("order", ORDERS)
def test_a_setting_is_found_among_all_those_columns(order):
    page = report(saved(ORDERS[order](BASE.assign(**FURTHER, variant=BASE["agent"], agent="m"))))
    assert cells(page, "agent", "seeds") == [("m, variant=a", "4"), ("m, variant=b", "4")]


@pytest.mark.parametrize("column", ["label", "variant"])
@pytest.mark.parametrize("shifted", ["seed", "step"])
def test_a_setting_parts_curves_that_share_no_seed_or_no_step(column, shifted):
    table = BASE.assign(agent="m", **{column: BASE["agent"]})
    table[shifted] += 5 * (BASE["agent"] == "b")
    page = report(saved(table))
    assert cells(page, "agent", "seeds") == [(f"m, {column}=a", "4"), (f"m, {column}=b", "4")]
    assert f"{column} is taken as a setting" in notes(page)


CLEAN = BASE.to_csv(index=False)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(" ", "\u00a0", 3),
        CLEAN.replace(" ", "\u202f", 3).replace("\na,", "\na\u200b,", 1),
        CLEAN.replace(",20\n", ",\u00a020\u00a0\n"),
        CLEAN.replace("\n", ",\n"),
        BASE.to_csv(),
        BASE.assign(machine="ours").to_csv(index=False),
        BASE.assign(beta=np.where(ROW % 2, "8", "8.0")).to_csv(index=False),
    ],
    ids=["nbsp", "other spaces", "in a number", "trailing", "index", "constant", "spellings"],
)
def test_an_untidy_csv_gives_the_clean_table(content):
    assert results(report(saved(content))).equals(results(report(saved(CLEAN))))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "run,env_name,seed,metric,env_step,value\nsac,x,0,avg_return,0,1\n",
            "has no column agent, env, step, return.*a row for each metric",
        ),
        (CLEAN.replace("\n", ",\n").replace(",10,10,", ",10,10,5"), "line 2 .* decimal comma"),
        (CLEAN.replace("return", "return,note").replace(",30,30", ',30,30,"odd'), "quotation mark"),
        (CLEAN.replace(",40,160", ",40,1\u00a0160"), "line 17: return is '1 160'"),
        (BASE.assign(learning_rate=BASE["step"] % 20), "learning_rate goes back and forth"),
        (BASE.assign(beta=np.where(ROW == 0, "", "8")), "line 6: beta is '8' all along this seed"),
        (pd.concat([BASE.assign(run_id=ROW // 4), BASE[:4].assign(run_id=9)]), "line 34 repeats"),
        (
            "agent,env,seed,step,return,method,benchmark,task,online_accuracy\na,x,0,1,1\n,x,1,1,1",
            "line 3 has no agent",
        ),
    ],
    ids=[
        "long layout",
        "comma",
        "quote",
        "thousands",
        "cycle",
        "stray",
        "seed twice",
        "neither kind",
    ],
)
def test_a_csv_that_could_be_misread_is_refused_with_the_cause(content, message):
    assert re.search(message, " ".join(refused("report", saved(content), "--out", "out").split()))


@pytest.mark.slow
def test_memory_grows_with_the_seeds_and_not_with_their_square():
    def peak(seeds):
        rng = np.random.default_rng(0)
        rows = [
            (agent, "x", seed, 1000 * point + rng.integers(500) * (point < 59), rng.normal())
            for agent, seed, point in itertools.product("ab", range(seeds), range(50, 60))
        ]
        tracemalloc.start()
        page = report(saved(rows))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most, cells(page, "seeds")

    (few, _), (many, seeds) = peak(50), peak(200)
    assert many < min(5 * few, 100e6) and seeds == [("200",)] * 2


def test_a_seed_with_a_long_gap_does_not_pass_for_finished():
    steps = {0: range(0, 1001, 100), 1: [0, 100, 600]}
    lines = [f"A,e,{seed},{step},1" for seed in steps for step in steps[seed]]
    Path("sparse.csv").write_text("\n".join(["agent,env,seed,step,return", *lines]))
    assert [run.finished for run in read_curves(Path("sparse.csv"))] == [True, False]
