"""Settings as people type and save them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY, TOY, assert_same_run, cli, flags, refused, rows, saved, train
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.config import yamlfile
from zoo.training.pace import Pace, evenly_spaced, within

CLEAN = "steps: 2000\nbeta: 0.5\n"


def printed(*words):
    return yamlfile.parse(cli("config", "r3-init", "Pendulum-v1", *words), "output")


def with_file(content):
    Path("my.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return "--config", "my.yaml"


@pytest.mark.parametrize("million", ["1e6", "1_000_000", "1.0e+6", "1E6", "'1e6'"])
def test_numbers_in_every_spelling_and_place(million):
    for words in (
        with_file(f"steps: {million}\nlearning_rate: 3e-5"),
        flags(steps=million, learning_rate="3e-5"),
        ["--steps", million, "--set", "learning_rate = 0.00003"],
    ):
        values = printed(*words)
        assert (repr(values["steps"]), values["learning_rate"]) == ("1000000", 3e-5)


def test_flags_beat_the_file_which_beats_the_packaged_yaml():
    values = printed(*with_file(CLEAN), "--steps", "7")
    assert (values["steps"], values["beta"], values["warmup_steps"]) == (7, 0.5, 1000)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        f"# réglages de β\n---\n{CLEAN.strip()}   # ça va",
        "\n  steps : 2000  \n\n  beta: .5",
    ],
)
def test_a_file_as_editors_save_it(content):
    assert printed(*with_file(content)) == printed(*with_file(CLEAN))


@pytest.mark.parametrize("content", ["", "# nothing yet\n", b"\xef\xbb\xbf"])
def test_an_empty_file_changes_nothing(content):
    assert printed(*with_file(content)) == printed()


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("learning_rat: 1", "learning_rate"),
        ("beta: 1\nbeta: 2", 'duplicate key "beta"'),
        ("threshold: 0.1", "belongs to redo"),
        ("steps: 1.5", "steps cannot be 1.5"),
        ("steps: true", "steps cannot be True"),
        ("steps:", "steps cannot be None"),
        ("beta: -1", "beta cannot be -1"),
        ("discount: 2", "discount cannot be 2"),
        ("batch_size: 0", "batch_size cannot be 0"),
        ("learning_rate: 0,0003", "comma"),
        ("learning_rate: nan", "finite"),
        ("beta: .inf", "finite"),
        ("threads: 0", "threads cannot be 0"),
        ("precision: float16", "bfloat16"),
        ("activation: adalin", "adalin=true"),
        ("activation: crelu\nadalin: true", "crelu"),
        ("layers: 3", "hidden_layers"),
        ("action_bounds: [1, -1]", "low below high"),
        ("buffer_size: 1e13\nsteps: 1e13", "Lower buffer_size"),
        ("hidden_units: 1e6", "Lower hidden_units"),
        ("seed: -1", "seed cannot be -1"),
        ("seed: 4294967296", "seed cannot be 4294967296"),
        ("device: gpu", "cuda:N"),
        ("device: cuda:99", "no device cuda:99"),
        ("steps: !!python/object/apply:os.mkdir [made]", "python/object"),
        pytest.param("#" * 1_000_001, "over 1 MB", id="large"),
        pytest.param(BOMB, "aliases", id="aliases"),
        ("env_kwargs: &a {x: *a}", "aliases"),
        ("steps=5", "key: value"),
        ("steps: 5\n\tbeta: 1", "line 2"),
        ("# café".encode("latin-1"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused(content, message):
    assert message in refused("train", "r3-init", "Pendulum-v1", *with_file(content))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("r3-int walker-run", "r3-init"),
        ("sac hoper-stand", "hopper-stand"),
        ("sac Pendulum-v0", "Pendulum-v1"),
        ("sac Pendulum-v1 --set beta=1", "r3-init"),
        ("sac Pendulum-v1 --set steps", "KEY=VALUE"),
        ("sac Pendulum-v1 --set steps=5 --steps 6", "twice"),
        ("sac Pendulum-v1 --seed 1 --seed 1", "twice"),
        ("sac Pendulum-v1 --seed 1 --seed -1", "seed cannot be -1"),
        ("sac Pendulum-v1 --config missing.yaml", "missing.yaml"),
        ("injection-actor Pendulum-v1 --set networks=critic", "'actor'"),
        ("injection-both Pendulum-v1 --set adalin=true --set adalin_alpha=network", "injection"),
    ],
)
def test_bad_arguments_are_refused(words, message):
    assert message in refused("train", *words.split())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_refused():
    assert "no device cuda" in refused("train", "sac", "Pendulum-v1", "--device", "cuda")


def test_python_gets_the_same_errors():
    with pytest.raises(zoo.ZooError, match="learning_rate"):
        zoo.train("sac", "Pendulum-v1", learning_rat=1)


def test_a_runs_config_repeats_it():
    run = train("r3-new", period=7, seed=3, adam_eps=1e-8)
    text = (run / "config.yaml").read_text()
    assert "auto" not in text.replace(str(run), "") and "adam_eps: 1.0e-08" in text
    cli("train", "r3-new", TOY, "--config", run / "config.yaml", "--out", "again")
    assert_same_run(run, "again")


def test_half_a_replay_ratio_updates_at_every_second_step():
    table = rows(train(replay_ratio=0.5, steps=15, eval_every=1))
    assert [int(row["updates"]) for row in table[9:]] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(("period", "steps"), [(6, [12, 14, 15]), (3, [11, 12, 13, 14, 14, 15])])
def test_an_intervention_comes_after_exactly_its_period(period, steps):
    settings = {**TINY, "replay_ratio": 4, "steps": 15, "period": period}
    output = cli("train", "r3-init", TOY, *flags(**settings), "--out", "run")
    table = [(int(row["step"]), int(row["updates"])) for row in rows("run", "interventions")]
    assert table == [(step, period * k) for k, step in enumerate(steps, 1)]
    assert f"at steps {'; '.join(map(str, steps))}" in output


def test_an_evaluation_and_the_last_checkpoint_come_before_an_intervention():
    reset, sac = train("sr-sac", period=10, steps=30), train("sac", steps=20)
    assert rows(reset)[0] == rows(sac)[0]
    assert [row["updates"] for row in rows(reset, "interventions")] == ["10"]
    assert saved(reset)["agent"]["actor"]["optimizer"]["0.weight"]["step"] == 10


@pytest.mark.parametrize(
    ("steps", "message"),
    [(5, "before the first, at step 11"), (20, "before the next, at step 111")],
)
def test_a_run_that_ends_early_says_so_and_runs(steps, message):
    settings = {**TINY, "steps": steps, "period": 100}
    assert message in cli("train", "r3-init", TOY, *flags(**settings), "--out", "run")
    assert rows("run")[-1]["step"] == str(steps) and zoo.evaluate("run")


@given(st.integers(0, 99), st.sampled_from([0.1, 0.3, 0.5, 1, 2.5, 128]), st.integers(1, 10**7))
def test_each_update_falls_in_the_step_that_is_announced(warmup, ratio, update):
    pace = Pace(warmup, 0, ratio)
    assert (
        pace.updates_by(pace.step_of(update) - 1) < update <= pace.updates_by(pace.step_of(update))
    )
    assert pace.updates_by(warmup + 1000) == round(1000 * ratio)


@given(st.integers(1, 9), st.integers(0, 50), st.integers(0, 200), st.integers(0, 12))
def test_the_interventions_of_a_span(period, start, stop, count):
    chosen = within(range(period, 10**18, period), start, stop)
    assert list(chosen) == [n for n in range(max(start, 1), stop) if n % period == 0]
    assert len(evenly_spaced(chosen, count) & set(chosen)) == min(count, len(chosen))


def test_help_imports_nothing_heavy():
    code = "import sys, zoo.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "click" in loaded and not {"torch", "numpy", "gymnasium", "pydantic"} & set(loaded)


def test_list_and_config_explain_each_setting_and_config_reads_back():
    assert "(same | permute | drift | offset)" in cli("list", "permuted-pendulum")
    printed = cli("config", "bro+redo", "permuted-cartpole")
    settings = [line for line in printed.splitlines()[2:] if line[0].isalpha()]
    assert len(settings) > 60 and not [line for line in settings if " # " not in line]
    Path("again.yaml").write_text(printed, "utf-8")
    assert cli("config", "bro+redo", "cartpole-swingup", "--config", "again.yaml") == printed
