"""The packaged YAML and the dataclasses, against the R3 paper's tables and our stated choices."""

import pytest
from helpers import cli

from zoo.agents import AGENTS
from zoo.config import catalog, yamlfile
from zoo.config.assembly import train_config
from zoo.config.config import Schema, TrainConfig

TABLE_1 = {
    "discount": 0.99,
    "batch_size": 256,
    "learning_rate": 3e-4,
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "adam_eps": 1.5e-4,
    "activation": "relu",
    "hidden_units": 256,
    "hidden_layers": 2,
    "initial_temperature": 1,
    "buffer_size": 10**6,
    "target_retention": 0.995,
    "entropy_per_action": -0.5,
    "steps": 100_000,
    "warmup_steps": 10_000,
    "eval_every": 5000,
    "eval_episodes": 10,
}
R3 = {"period": 51_200, "beta": 1, "reset_batch_size": 2048, "layers": 1, "networks": "both"}
R3 |= {"reset_optimizer": False, "reset_targets": False}
OWN = {
    "sac": {"adalin": False},
    "sr-sac": {"period": 2_560_000},
    "redo": {"period": 256_000, "threshold": 0, "reset_batch_size": 256},
    **{
        f"injection-{which}": {"period": 256_000, "hidden_layers": 3, "networks": which}
        for which in ("actor", "critic", "both")
    },
    **{f"r3-{reference}": R3 for reference in ("init", "new", "redraw")},
    "r3-auto": {"period": 51_200, "budget": 1},
    "adalin": {"adalin": True, "adalin_alpha": "unit"},
    "layer-reset": {"period": 2_560_000, "layers": 2},
    "shrink-perturb": {"period": 256_000, "shrink": 0.8, "perturb": 0.2},
    "l2-init": {"strength": 1e-4},
    "wasserstein": {"strength": 1e-4},
    "cbp": {"replacement_rate": 1e-4, "maturity": 100, "utility_decay": 0.99},
    "fire": {"period": 2_560_000, "iterations": 10},
    "nap": {"layer_norm": True, "norm_decay": 1e-4},
    "regrama": {"period": 1000, "threshold": 0.01, "reset_batch_size": 256},
    "spectral": {"strength": 1e-4},
    "parseval": {"strength": 1e-3},
    "weight-clip": {"kappa": 3},
}
DMC15 = """acrobot-swingup cheetah-run finger-turn_hard fish-swim hopper-hop hopper-stand
humanoid-run humanoid-stand humanoid-walk pendulum-swingup quadruped-run quadruped-walk
reacher-hard swimmer-swimmer6 walker-run"""


@pytest.mark.parametrize("agent", AGENTS)
def test_the_yaml_and_the_dataclasses_hold_the_tables(agent):
    expected = {**TABLE_1, **OWN[agent]}
    defaults = Schema(TrainConfig, catalog.find(agent)).defaults
    assert {key: defaults[key] for key in expected} == expected
    expected["replay_ratio"] = 16 if agent.startswith("injection") else 128
    for env in ("hopper-stand", "walker-run"):
        printed = yamlfile.parse(cli("config", agent, env), "output")
        assert {key: printed[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("envs", "ratio", "steps"),
    [
        (DMC15, 128, 100_000),
        ("Hopper-v5 Ant-v5 HalfCheetah-v5 Walker2d-v5", 4, 1_000_000),
        ("cartpole-swingup MountainCarContinuous-v0", 8, 100_000),
        ("Pendulum-v1", 8, 10_000),
    ],
)
def test_each_kind_of_environment_has_its_replay_ratio(envs, ratio, steps):
    for env in envs.split():
        run = train_config("r3-init", env).run
        assert (run.replay_ratio, run.steps) == (ratio, steps)
        assert train_config("injection-actor", env).run.replay_ratio == 16


def test_list_names_the_agents_and_the_environments():
    words = cli("list").replace(",", " ").split()
    assert {*AGENTS, *DMC15.split(), "Pendulum-v1", "Ant-v5"} <= set(words)
