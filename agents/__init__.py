"""The learners and the methods. Importing this package does not import PyTorch."""

import importlib
from types import ModuleType
from typing import NamedTuple


class Entry(NamedTuple):
    module: str
    name: str
    summary: str


AGENTS = {
    "sac": Entry("sac", "SAC", "Soft Actor-Critic, the baseline"),
    "sr-sac": Entry("sr_sac", "SRSAC", "full resets that keep the buffer"),
    "redo": Entry("redo", "ReDo", "recycles dormant units"),
    "injection-actor": Entry("injection", "InjectionActor", "Plasticity Injection into the actor"),
    "injection-critic": Entry("injection", "InjectionCritic", "the same, into the critics"),
    "injection-both": Entry("injection", "InjectionBoth", "the same, into all three"),
    "r3-init": Entry("r3", "R3Init", "Ridge Regression Reset toward the initial weights"),
    "r3-new": Entry("r3", "R3New", "R3 toward one other draw of the weights"),
    "r3-redraw": Entry("r3", "R3Redraw", "R3 toward a new draw at every reset"),
    "r3-auto": Entry("r3_auto", "R3Auto", "our R3 with no β to tune: it moves as a budget allows"),
    "adalin": Entry("adalin_method", "AdaLinMethod", "activations with a learned linear term"),
    "layer-reset": Entry("layer_reset", "LayerReset", "resets the last layers"),
    "shrink-perturb": Entry("shrink_perturb", "ShrinkPerturb", "mixes in freshly drawn weights"),
    "l2-init": Entry("l2_init", "L2Init", "a penalty on the distance from the initial weights"),
    "wasserstein": Entry("wasserstein", "Wasserstein", "the same, between sorted weights"),
    "cbp": Entry("cbp", "ContinualBackprop", "continual backprop: replaces the least useful units"),
    "fire": Entry("fire", "FIRE", "resets each weight matrix toward an orthogonal one"),
    "nap": Entry("nap", "NaP", "Normalize-and-Project: layer norm, and weights of a fixed size"),
    "regrama": Entry("regrama", "ReGraMa", "recycles the units that get next to no gradient"),
    "spectral": Entry("spectral", "Spectral", "a penalty on each layer's largest singular value"),
    "parseval": Entry("parseval", "Parseval", "a penalty that keeps the weights orthogonal"),
    "weight-clip": Entry("weight_clip", "WeightClip", "clips the weights after each update"),
}

# Learners that take the place of SAC, as in `simba+redo`
BASELINES = {
    "droq": Entry("droq", "DroQ", "critics with dropout and layer norm, at a high replay ratio"),
    "redq": Entry("redq", "REDQ", "ten critics, two of which are drawn for each target"),
    "crossq": Entry("crossq", "CrossQ", "batch renormalisation, and no target networks"),
    "simba": Entry("simba", "SimBa", "residual networks on normalised observations"),
    "simba-v2": Entry("simba_v2", "SimbaV2", "the same on a sphere, with a categorical critic"),
    "bro": Entry("bro", "BRO", "residual quantile critics, an optimistic actor, and resets"),
}

# What `zoo continual` calls the agents whose own names speak of SAC or of its networks.
METHOD_NAMES = {
    "sac": "none",
    "sr-sac": "full-reset",
    "injection-actor": "injection",
    "injection-critic": "injection",
    "injection-both": "injection",
}

# Networks that take the place of a learner's own, as in `resnet18+redo`
ARCHITECTURES = {"resnet18": Entry("nets.resnet", "ResNet18", "a ResNet-18 for small images")}


def __getattr__(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        raise AttributeError(str(error)) from error
