"""What the package has, and a single agent may do without."""

from collections.abc import Mapping
from typing import NamedTuple

OWN_CODE = "<own-code>"  # the sign of a user's method, which might use anything
SEVERAL = "<several>"  # the sign of a combination
GONE = "left_out"  # a word that never stays


class Feature(NamedTuple):
    """It stays if a method names one of its `signs`. Otherwise all that names its `words` goes.

    A condition that names one counts as false. Before that, `known` replaces the text for which
    this would be wrong, or whose value is settled once the feature is gone, and the function
    named in `plain` gives way to its namesake in plain.py.
    """

    signs: str
    words: str = ""
    known: Mapping[str, str] = {}
    plain: str = ""


def named(name: str, words: str = "", known: Mapping[str, str] = {}, plain: str = "") -> Feature:
    return Feature(name, f"{name} {words}", known, plain)


# Off by default, and so left out unless they are asked for
SETTINGS = {
    "activation": Feature(
        "activation adalin",
        "Activation",
        {
            "activation: Activation": f"{GONE}: Activation",
            "BASES.get(s.activation)": "torch.relu",
            "activation_name = s.activation": 'activation_name = "relu"',
            's.activation == "crelu"': GONE,
            "self.outputs > self.units": GONE,
            "CReLU's two halves are added.": "For the zoo's measures. Each unit has one output.",
            "torch.unflatten(outputs, -1, (-1, self.units)).sum(-2)": "outputs",
        },
    ),
    "adalin": named("adalin", "adalin_alpha AdaLin", {"self.alpha is not None": GONE}, "mlp"),
    "layer_norm": named("layer_norm", "shift", {"norm(x Wᵀ + b)": "x Wᵀ + b"}),
    "weight_decay": named(
        "weight_decay",
        "decays",
        {
            "dataclasses.replace(s, weight_decay=0.0)": "s",
            " 1 - s.learning_rate * factor * s.weight_decay,": "",
            "rate, _, eps,": "rate, eps,",
        },
    ),
    "final_learning_rate": named("final_learning_rate", "decay_updates"),
    "layers": Feature(
        f"layers {OWN_CODE}",  # A subclass may override `treats`.
        known={
            "layers: Count = setting(1,": f"{GONE} = (1,",
            "if any(self.treats(p) == p.network.features(self.settings.layers - 1)": (
                f'"""Create the method\'s own state, as attributes."""\n        if ({GONE}'
            ),
            "self.reference(part), self.treats(part)": (
                "self.reference(part), part.network.layers[-2:-1]"
            ),
            "features(self.settings.layers)": "features()",
        },
    ),
    "reset_optimizer": named("reset_optimizer"),
    "reset_targets": named("reset_targets"),
}
HOOKS = [
    Feature(
        "penalty after_step",
        "descend",
        {f"self.descend(self.{x}, ": f"self.{x}.optimizer.step(" for x in ("actor", "critic")},
    ),
    named("penalty", known={"self.methods.penalized(part, loss)": "loss"}),
    named("after_step"),
    named("after_update"),
    Feature("", known={"type(method).after_update is not Method.after_update": "True"}),
    named("notes", "activation_name"),
    named("watches", "watched Learner.step", {"r.step()": "r.learn()", "self.seen: ": f"{GONE}: "}),
    Feature("Residual", plain="Part.watched"),
    Feature(
        "Residual",  # Its `forward` does not see each layer.
        known={
            "architecture = False": (
                f"watched = None  # in an update, each layer's input and output\n    {GONE}"
            )
        },
        plain="Network.forward",
    ),
    Feature(
        "counts",
        "Method.counts Combination.counts",
        {"self.methods.counts()": "{}  # more figures for the zoo's logs"},
    ),
    Feature(f"InjectedHead {OWN_CODE}", "Method.reshape", {"method.reshape(": f"{GONE}("}),
    Feature(f"fresh {OWN_CODE}", known={"self.reference(part)": "part.initial"}),
]
UNUSED = [
    Feature("", GONE),
    # `Role`, which explains them, goes with the annotations.
    Feature(
        "",
        known={
            "setting[T](": "setting(",
            "*roles: Role) -> T:\n": (
                '*roles):\n    """Only the zoo reads `roles`: a resume cannot change a "shape" or '
                '"fixed" setting."""\n'
            ),
        },
    ),
    # Headings, which no longer fit once `Learner` has joined `SAC`
    Feature("", known={"    # Acting\n\n": "", "    # For the logs and the methods\n\n": ""}),
    # `recording` says the same.
    Feature("", known={'"""Each layer\'s input and output for this batch."""': GONE}),
    # Other networks and learners
    Feature(
        "ridge_reset",
        known={
            "layer.bias is not None": "True",
            "layer.bias is None": "False",
            "    weights = weights[..., :-1]\n    layer.weight.copy_(weights": (
                "layer.weight.copy_(weights[..., :-1]"
            ),
            'getattr(layer, "stack", ())': "layer.stack",
        },
        plain="second_moment",
    ),
    Feature(
        "",
        "architecture like_torch looks_ahead injection_task Learner.Settings",
        {
            '"""Here each layer reads the one before it. Another architecture says otherwise."""': (
                GONE
            ),
            '"""All of them, each after those that it reads."""': GONE,
            "part.network.twin(layer, reference)": (
                "reference.layers[part.network.layers.index(layer)]"
            ),
        },
    ),
    Feature(
        "",
        "find_parts _parts",
        {
            "[getattr(self, name) for name in self._parts]": "[self.actor, self.critic]",
            "self.find_parts()\n        self.setup()": "self.setup()",
        },
    ),
    # Checks that are made on exporting, or that the export's compiler leaves to PyTorch
    Feature(SEVERAL, "objection ridge check"),
    Feature(
        "",
        "by_period",
        {"due = [m": "return [m", "return [m for m in due if self.by_period or m.once]": GONE},
    ),
    Feature("", "once", {"self.compiler.check(": f"{GONE}("}),
    # SAC's settings then have no checks, and the agent's inherit the method's.
    Feature(
        f"adalin final_learning_rate {OWN_CODE}",
        "NetworkSettings.__post_init__ LearnerSettings.__post_init__",
        {"def __post_init__(self):": f"def {GONE}():"},
    ),
    Feature(
        "",
        known={
            "self.compiler.prepare()": GONE,
            "Compile now, if the settings ask for it, instead of at the next update.": (
                "The zoo calls this to compile. Here the first update does that."
            ),
        },
    ),
    # The buffer takes its memory at once, which on a CPU costs nothing until it is written to.
    Feature("", "reserve", {"torch.zeros(min(capacity, 2),": "torch.empty(capacity,"}),
]
FOR_OWN_CODE = [
    Feature(
        f"tensor_settings {OWN_CODE}",
        "tensor_settings configure",
        {
            "(self.tensor_settings.entropy_per_action * self.action_size).float()": (
                "self.settings.entropy_per_action * self.action_size"
            ),
            "self.tensor_settings.": "self.settings.",
            "self.configure(s, device)": "self._settings, self.device = s, device",
            'self.configure(settings or self.Settings(), torch.device("cpu"))': (
                "self._settings = settings or self.Settings()"
            ),
            "self.configure(self.settings, learner.device)": "self.device = learner.device",
        },
    ),
    # Settings that change during a run
    Feature(
        OWN_CODE,
        "change_settings pass_on _given _replay Adam.state_dict Adam.load_state_dict",
        {
            "settings.setter\n    def settings(self, settings: Any)": f"{GONE}\n    def settings()",
            "state = dict(state)\n        self._replay": GONE,
        },
        "Stateful.state_dict",
    ),
    Feature(
        f"track final_learning_rate weight_decay {OWN_CODE}",
        "_written given offered Adam.settings",
        {
            "self.offered.items()": "parameters",
            "(s: AdamSettings, factor: float = 1.0)": "(s)",
            "s.learning_rate * factor": "s.learning_rate",
        },
    ),
    # Rarer kinds of state. A checkpoint refuses them.
    Feature(OWN_CODE, "_start Learner.modules deque OrderedDict", {"list() | deque()": "list()"}),
    Feature(
        f"np {OWN_CODE}",
        "ndarray scalar bit_generator",
        {"| str():": "| str() if not isinstance(value, np.generic):"},
    ),
    Feature(
        OWN_CODE,
        "Part.state Part.load_state_dict",
        {
            "itertools.chain(x.parameters(), x.buffers())": "x.parameters()",
            "slow.is_floating_point()": "True",
            "class Part:": "class Part(Stateful):",
            "    def __init__(self, name: str, network": (
                '    unsaved = ("name", "seen")\n\n    def __init__(self, name: str, network'
            ),
            "self.initial = network.frozen_copy()": (
                "self.initial, self.device = network.frozen_copy(), network.layers[0].weight.device"
            ),
        },
    ),
    Feature("watches", known={'unsaved = ("name", "seen")': 'unsaved = ("name",)'}),
    # What only forwards
    Feature(
        OWN_CODE,
        "Learner.due intervene_now Method.updates Method.parts",
        {
            "self.due()": "self.methods.due(self.updates)",
            "self.intervene_now(": "self.methods.intervene(",
            "self.intervene_now,": "self.methods.intervene,",
            "method.updates": "method.learner.updates",
            '"""A batch of recent data."""': GONE,
            '"""Has its own settings, generator and state, and overrides some of the hooks."""': "",
        },
    ),
]
COMBINED = Feature(
    SEVERAL,
    "method_fields",
    {
        ", methods=given_methods(kind, flags)": "",
        "methods: Iterable[Method] = (),": "",
        "methods = list(methods)": GONE,
        "kinds = [kind for kind in self.Methods if kind not in map(type, methods)]": GONE,
        "own = [kind(s if isinstance(s, kind.Settings) else None) for kind in kinds]": GONE,
        '"""They act in their order."""': GONE,
        "places = {kind: place - len(self.Methods) for": f"{GONE} = {{kind: place for",
        "sorted(own + methods, key=lambda x: places.get(type(x), 0))": (
            "kind(s) for kind in self.Methods"
        ),
        "  # It holds these, and any that it is given.": "",
        ', name: str = "") -> None:\n        self.name: str =': f"):\n        {GONE} =",
    },
)
# The signs of an export with modern.py
FOR_MODERN = (
    f"{OWN_CODE} after_step notes ridge_reset adalin layer_norm weight_decay final_learning_rate"
)
FEATURES = [*SETTINGS.values(), *HOOKS, *UNUSED, *FOR_OWN_CODE, COMBINED]
# Each joins its subclass, where it has only one.
MERGED = "NetworkSettings AdamSettings LearnerSettings Layer Method Periodic Learner"
