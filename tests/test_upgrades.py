"""A class that was written when a method was a SAC works, or is refused with the upgrade step."""

from pathlib import Path

import pytest
from helpers import TINY, TOY, differing, flags, refused, saved, train, weights

HEAD = """
from dataclasses import dataclass
from zoo.agents.l2_init import L2Init
from zoo.agents.method import Method, Periodic
from zoo.agents.r3 import R3Init
from zoo.agents.redo import ReDo
from zoo.agents.sac import SAC
"""
SETTINGS = (
    "    @dataclass(frozen=True, kw_only=True)\n    class Settings({}.Settings):\n        {}\n"
)


def method(name, body="pass", base="Periodic"):
    return f"class Mine({base}):\n    def {name}(self, *given):\n        {body}\n"


def written(source):
    Path("mine.py").write_text(HEAD + source)
    return "mine.py"


@pytest.mark.parametrize(
    ("source", "step"),
    [
        (method("descend", base="Method"), "penalty(part)"),
        (method("update", base="L2Init"), "after_update()"),
        *(
            (method(name), "my_sac.py+my_method.py")
            for name in ("critic_loss", "actor_loss", "draw")
        ),
        (method("act").replace("Mine", "Base") + "class Mine(Base): pass", "overrides act"),
        (method("reset", "return given[0] is self.actor"), "self.learner.actor"),
        (method("reset", "return [self.buffer for _ in given]"), "self.learner.buffer"),
        (method("reset", "s = self.settings; return s.discount"), "learner.settings.discount"),
        (method("intervene", base="SAC"), "Move it into a Method"),
        ("class Mine(R3Init, ReDo): pass", "with +"),
        ("class Mine(L2Init, R3Init): pass", "with +"),
        (method("setup", "self.penalty = 0.1", "R3Init"), "name of a hook"),
        (method("reset", base="Method"), "Subclass Periodic"),
        (method("setup"), "without reset"),
        ("from zoo.agents.r3_auto import R3Auto\n" + method("reset", base="R3Auto"), "intervene()"),
        ("class Mine(ReDo):\n    def __init__(self): pass", "setup()"),
        ("class Mine(Periodic, SAC): pass", "both a learner and a method"),
        ("class Mine(Periodic):\n" + SETTINGS.format("SAC", "x: int = 1"), "extend"),
        ("from zoo.agents.learner import Part", "may have moved"),
    ],
    ids=lambda text: "".join(filter(str.isalpha, text))[-24:],
)
def test_what_can_no_longer_work_is_refused_with_the_upgrade_step(source, step):
    message = refused("train", written(source), TOY, *flags(**TINY))
    assert step in message and "CHANGELOG.md" in message


@pytest.mark.parametrize(
    ("source", "step"),
    [
        (method("descend", base="SAC"), "zoo.agents.method.Method"),
        ("class Mine(Periodic):\n    schedule = range(3)", "own schedule"),
    ],
)
def test_what_a_classifier_would_ignore_is_refused(source, step):
    assert step in refused("continual", written(source), "permuted-mnist")


@pytest.mark.parametrize(
    "source",
    [
        method("descend", "super().descend(given[0], -given[1])", "SAC"),
        method("draw", "super().draw(); self.noise.normal_(generator=self.generator)", "SAC"),
        method("actor_loss", "return [-x for x in super().actor_loss(*given)]", "SAC"),
        method(
            "setup", "self.buffer = [p.network[0].bias.data.add_(1) for p in self.parts]", "Method"
        )
        + "    def counts(self):\n        return {'parts': len(self.buffer)}\n",
    ],
    ids=["descend", "draw", "actor_loss", "setup"],
)
def test_the_other_overrides_have_their_effect(source):
    assert "actor/network/0.bias" in differing(weights(train(written(source))), weights(train()))


def test_a_helper_may_have_the_name_of_one_of_sacs_hooks():
    source = (
        method("reset", "given[0].network[0].bias.add_(self.draw())")
        + "    def draw(self): return 1"
    )
    assert saved(train(written(source), period=5))["agent"]["actor"]["network"]["0.bias"].min() > 4


def test_state_that_is_keyed_by_layers_is_refused_before_training():
    source = method("setup", "self.norms = dict.fromkeys(self.chosen[0].network.layers, 1)", "ReDo")
    assert "keys must be text" in refused("train", written(source), TOY, *flags(**TINY))


def test_a_method_may_change_a_default_of_its_learner():
    source = "class Mine(R3Init):\n" + SETTINGS.format("R3Init", "learning_rate: float = 0.125")
    assert "learning_rate: 0.125" in saved(train(written(source)))["config"]
    assert "learning_rate: 0.5" in saved(train("mine.py", learning_rate=0.5))["config"]
