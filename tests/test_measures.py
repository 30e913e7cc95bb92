import numpy as np
import pytest
import torch
from helpers import TINY, TOY, busy, cli, curves, differing, flags, make, rows, tensors, train
from scipy import stats

from zoo.agents.core import measures
from zoo.agents.core.seeds import seeded


def test_ranks_of_a_matrix_with_known_singular_values():
    values = torch.tensor([50, 30, 19.5, 0.5, 0])
    left, right = (torch.linalg.qr(torch.randn(n, 5)).Q for n in (40, 5))
    srank, effective = measures.ranks(left * values @ right)
    assert (srank, effective) == (3, pytest.approx(np.exp(stats.entropy(values)), rel=1e-4))
    assert measures.ranks(torch.zeros(9, 4)) == (0, 0)


def test_each_critic_is_measured_by_itself_and_nothing_changes():
    agent = make(updates=3)
    layer = agent.critic.network[0]
    layer.bias.data[:] = 10
    layer.bias.data[1, :4] = -1e3
    layer.weight.data[1, 4:6], layer.bias.data[1, 4:6] = 0, 0.01
    before = tensors(agent)
    table = {(row["network"], row["layer"]): row for row in measures.plasticity(agent, 0)}
    assert not differing(before, tensors(agent))
    assert len(table) == 6 and table["critic1", 1]["dormant_0.1"] == 0
    row = table["critic2", 1]
    assert (row["dormant_0"], row["dormant_0.1"]) == (4 / 16, 6 / 16)
    agent.probe(agent.critic, 1024, seeded(0, 3, 3)).loss().backward()
    assert row["gradient_norm"] == pytest.approx(np.linalg.norm(layer.weight.grad[1]))
    assert row["weight_norm"] == pytest.approx(np.linalg.norm(layer.weight.data[1]))


def test_halving_the_output_layer_changes_the_outputs_by_half():
    agent = make(updates=3)

    def halve():
        for parameter in agent.actor.network[-1].parameters():
            parameter /= 2
        return {}

    report = measures.changes(agent, 0, halve)
    assert report["actor_output_change"] == pytest.approx(0.5)
    assert 0 < report["actor_weight_change"] < 0.5 and report["critic_weight_change"] == 0


def test_a_run_logs_the_measures_to_csv_and_to_tensorboard():
    run = train("r3-init", adalin=True, period=12)
    table, logged = rows(run, "plasticity"), curves(run)
    assert [row["step"] for row in table] == ["20"] * 6 + ["40"] * 6
    assert logged["alpha/critic2.2"][-1] == (40, pytest.approx(float(table[-1]["alpha"])))
    assert logged["eval/return"][-1] == (40, pytest.approx(float(rows(run)[-1]["return"])))
    groups = {"train": "return critic_loss actor_loss mean_q entropy temperature"}
    groups |= {"speed": "updates_per_second", "intervention": "return_after actor_output_change"}
    assert {f"{g}/{name}" for g, names in groups.items() for name in names.split()} <= set(logged)


def test_returns_are_measured_at_ten_evenly_spaced_interventions_on_the_same_episodes():
    table = rows(train("redo", activation="tanh", period=1, steps=41), "interventions")
    measured = [row for row in table if row["return_before"]]
    assert len(table) == 30 and [int(row["updates"]) for row in measured] == [*range(3, 31, 3)]
    assert all(row["return_before"] == row["return_after"] for row in measured)  # None is dormant.


def test_cbp_logs_counts():
    table = rows(train("cbp", **busy("cbp")), "interventions")
    assert 0 < int(table[0]["actor_replaced"]) < int(table[1]["actor_replaced"])


def test_redo_says_when_it_cannot_recycle():
    assert "recycles nothing" in cli("train", "redo", TOY, *flags(**TINY, activation="elu"))
    assert "recycles nothing" not in cli("train", "redo", TOY, *flags(**TINY))
