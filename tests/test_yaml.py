"""Words for true and false, and spaces that cannot be seen."""

import shutil
from pathlib import Path

import gymnasium as gym
import habit_envs
import pytest
import torch
from helpers import TINY, cli, flags, refused, saved, train
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.config import yamlfile
from zoo.sweeps import experiment

RECEIVED = []
ENV = "test_yaml:Listens-v0"
gym.register(
    "Listens-v0",
    lambda **kwargs: RECEIVED.append(kwargs) or habit_envs.Drift(),
    max_episode_steps=5,
)


def env_kwargs(*words):
    return yamlfile.parse(cli("config", "sac", "Pendulum-v1", *words), "output")["env_kwargs"]


def with_file(text):
    Path("my.yaml").write_text(text, "utf-8")
    return "--config", "my.yaml"


@pytest.mark.parametrize(
    ("word", "truth"), [("no", False), ("Off", False), ("YES", True), ("on", True)]
)
def test_words_for_true_and_false_in_every_place(word, truth):
    nested = f"{{a: {word}, b: {{c: [{word}]}}}}"
    for words in with_file(f"env_kwargs: {nested}"), flags(env_kwargs=nested):
        assert env_kwargs(*words) == {"a": truth, "b": {"c": [truth]}}
    assert env_kwargs("--set", f"env_kwargs.a={word}")["a"] is truth
    Path("grid.yaml").write_text(f"agent: sac\nenv: Pendulum-v1\nenv_kwargs.a: [{word}, 3]")
    runs = experiment.load("grid.yaml", {}).runs.values()
    assert [config.run.env_kwargs["a"] for config in runs] == [truth, 3]


def test_keys_letters_and_quoted_words_stay_text_and_come_back_from_a_run():
    text = "env_kwargs: {on: y, a: 'no', b: \"off\", c: !!str yes, d: no}"
    cli("train", "sac", ENV, *with_file(text), *flags(**TINY), "--out", "run")
    expected = {"on": "y", "a": "no", "b": "off", "c": "yes", "d": False}
    RECEIVED.clear()
    zoo.evaluate("run")
    assert RECEIVED[-1] == expected == env_kwargs("--config", "run/config.yaml")


def test_a_run_that_was_trained_with_a_bare_no_as_text_keeps_it():
    run = train("sac", ENV, env_kwargs={"a": "no"})
    lines = (run / "config.yaml").read_text().replace("'no'", "no").splitlines(keepends=True)
    text = "".join(line for line in lines if not line.startswith(("check_env", "single_env")))
    (run / "config.yaml").write_text(text)
    torch.save({**saved(run), "config": text}, run / "checkpoint.pt")
    assert env_kwargs("--config", run / "config.yaml") == {"a": "no"}
    assert env_kwargs("--config", shutil.copy(run / "config.yaml", "mine.yaml")) == {"a": False}
    RECEIVED.clear()
    assert "bit-exact" not in cli("resume", run, "--steps", 45)
    zoo.evaluate(run)
    assert {kwargs["a"] for kwargs in RECEIVED} == {"no"}


def test_a_setting_whose_choices_are_on_and_off_takes_them_bare():
    Path("mine.py").write_text(
        "import dataclasses, typing\n"
        "from zoo.agents.sac import SAC\n"
        "class Mine(SAC):\n"
        "    @dataclasses.dataclass(frozen=True, kw_only=True)\n"
        "    class Settings(SAC.Settings):\n"
        "        mode: typing.Literal['on', 'off', 'late'] = 'late'\n"
        "        tag: str = ''\n"
    )
    assert "mode: 'off'" in cli("config", "mine.py", "Pendulum-v1", "--set", "mode=off")
    assert "in quotes" in refused("config", "mine.py", "Pendulum-v1", "--set", "tag=off")


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u3000", " \u200b", "\ufeff ", " \u2060"])
def test_invisible_spaces_around_values_change_nothing(space):
    text = "env_kwargs:\n  a: false \n  b: [1, 2.5] # a comment\n  c: 3".replace(" ", space)
    expected = {"a": False, "b": [1, 2.5], "c": 3}
    assert env_kwargs(*with_file(text)) == expected
    assert env_kwargs("--set", "env_kwargs={a: false , b: [1, 2.5], c: 3}".replace(" ", space)) == (
        expected
    )


def test_a_joiner_stays_only_where_it_spells_something():
    text = "env_kwargs: {a: 👩\u200d🔧, b: no\u200d}"
    assert env_kwargs(*with_file(text)) == {"a": "👩\u200d🔧", "b": False}


def test_a_special_space_inside_a_value_or_a_flags_key_is_named():
    words = "config", "sac", "Pendulum-v1"
    message = refused(*words, *with_file("steps: 9\nenv_kwargs: {n: 10\xa0000}"))
    assert "line 2" in message and "non-breaking" in message
    assert "invisible" in refused(*words, "--set", "env_kwargs.g\u200b=3")


@given(st.text(st.sampled_from("no\xa0\u200b\ufeff\u2028é '\"\\\n#:"), max_size=6))
def test_any_text_survives_writing_and_reading(text):
    assert yamlfile.parse(yamlfile.dump({"a": text}).encode(), "test") == {"a": text}
