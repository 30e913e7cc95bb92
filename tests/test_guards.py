"""However Python holds a value, a call that reads it is refused, or its change is noticed."""

import builtins
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from zoo.agents.compiler.follow import Follower
from zoo.agents.compiler.graphs import undone
from zoo.agents.compiler.reads import Untraceable

PROGRAM = """
import collections, copy, dataclasses, enum, functools, itertools, math, operator, os, random, time
import types
import numpy as np, torch
from torch import nn
class Base:
    def hook(self): return 1.0
class Box(Base): pass
class Owner(Base):
    def step(self):
        {read}
self = Owner()
self.x, self.box, self.unrelated = torch.ones(2), Box(), 0
{setup}
"""


def followed(setup, read):
    names = {"__name__": "users_module"}
    exec(PROGRAM.format(setup=setup, read=read), names)
    return names, lambda: follow(names["self"])


def follow(owner):
    with undone() as log, log:
        guards = Follower().follow(owner, "step")
    guards.seal()
    return guards


FROZEN = (
    "@dataclasses.dataclass(frozen=True)\nclass S:\n a: float = 1.0\n b: float = 1.0\nself.s = S()"
)
LINEAR = "self.m = nn.Linear(2, 2)"
GRADIENT = "torch.autograd.grad(self.m(self.x).sum(), self.m.weight)"
NOTICED = {
    "attribute": ("self.c = 1.0", "self.c", "self.c = 2.0"),
    "global": ("G = 1.0", "G", "G = 2.0"),
    "list": ("self.c = [1.0]", "self.c[0]", "self.c[0] = 2.0"),
    "order": ("self.c = collections.OrderedDict(a=1, b=2)", "[*self.c]", "self.c.move_to_end('a')"),
    "growing list": ("self.c = []", "len(self.c)", "self.c.append(1)"),
    "dict": ("self.c = {'k': 1}", "self.c.get('k')", "self.c['k'] = 2"),
    "set": ("self.c = {1}", "2 in self.c", "self.c ^= {1, 2}"),
    "deque": ("self.c = collections.deque([1], 1)", "sum(self.c)", "self.c.append(2)"),
    "class": ("Owner.c = 1.0", "self.c", "Owner.c = 2.0"),
    "base class": ("Base.c = 1.0", "type(self).c", "Base.c = 2.0"),
    "shadowed": ("Base.c = 1.0", "self.c", "self.c = None"),
    "class of a new object": ("Box.c = 1.0", "Box().c", "Box.c = 2.0"),
    "class of a new local": ("Box.c = 1.0", "b = Box(); b.c", "Box.c = 2.0"),
    "other class": ("class B(Box):\n def hook(s): pass", "self.box.hook()",
                    "self.box.__class__ = B"),
    "module": ("m = types.ModuleType('mine'); m.c = 1", "m.c", "m.c = 2"),
    "in a list": ("self.box.c = 1; self.l = [self.box]", "self.l[0].c", "self.box.c = 2"),
    "passed on": ("self.box.c = 1", "max([self.box], key=bool).c", "self.box.c = 2"),
    "chosen": ("self.box.c = 1", "(self.box if self.x.ndim else self).c", "self.box.c = 2"),
    "returned": ("self.box.c = 1; get = lambda: self.box", "get().c", "self.box.c = 2"),
    "property": ("Box.p = property(lambda s: s.c); self.box.c = 1", "self.box.p", "self.box.c = 2"),
    "getattr": ("self.a_c = 1", "getattr(self, 'a' + '_c'.lower())", "self.a_c = 2"),
    "getattr's default": ("", "getattr(self, 'c', 0)", "self.c = 2"),
    "hasattr": ("", "hasattr(self.box, 'c')", "self.box.c = 2"),
    "__getattr__": ("G = 1; Box.__getattr__ = lambda s, k: G", "self.box.any", "G = 2"),
    "__dict__": ("self.box.c = 1", "self.box.__dict__['c']", "self.box.c = 2"),
    "slot": ("class S: __slots__ = 'c'\nself.s = S(); self.s.c = 1", "self.s.c", "self.s.c = 2"),
    "closure": (
        "def make():\n c = 1\n def put():\n  nonlocal c; c = 2\n return lambda: c, put\n"
        "get, put = make()",
        "get()",
        "put()",
    ),
    "default argument": ("l = [1]; f = lambda c=l: c[0]", "f()", "l[0] = 2"),
    "function's attribute": ("f = lambda: f.c; f.c = 1", "f()", "f.c = 2"),
    "partial": ("l = [1]; f = functools.partial(sum, l)", "f()", "l[0] = 2"),
    "bound builtin": ("d = {}; self.get = d.get", "self.get(1)", "d[1] = 2"),
    "method": ("", "self.box.hook()", "self.box.hook = lambda: 2"),
    "method of super": ("", "super().hook()", "Base.hook = lambda s: 2"),
    "special method": ("Box.__call__ = lambda s: 1", "self.box()", "Box.__call__ = lambda s: 2"),
    "enum": ("E = enum.Enum('E', 'A B'); self.e = E.A", "self.e is E.A", "self.e = E.B"),
    "settings": (FROZEN, "self.s.a", "self.s = S(a=2.0)"),
    "named tuple": ("T = collections.namedtuple('T', 'c'); self.t = T(1)", "self.t.c",
                    "self.t = T(2)"),
    "equal tensor": ("self.t = torch.ones(1)", "self.x * self.t", "self.t = torch.ones(1)"),
    "tensor's attribute": ("self.x.c = 1", "self.x.c", "self.x.c = 2"),
    "tensor's shape": ("", "self.x.sum()", "self.x.data = self.x.data[:1]"),
    "tensor's data": ("", "self.x.sum()", "self.x.data = self.x * 2"),
    "buffer": ("self.m = nn.Module(); self.m.register_buffer('b', self.x)", "self.m.b",
               "self.m.b = -self.x"),
    "PyTorch's module": ("self.m = nn.LeakyReLU()", "self.m(self.x)", "self.m.negative_slope = 1"),
    "mode": ("self.m = nn.Dropout().eval()", "self.m(self.x)", "self.m.train()"),
    "appended layer": ("self.m = nn.Sequential()", "self.m(self.x)", "self.m.append(nn.Tanh())"),
    "forward": (LINEAR, "self.m(self.x)", "self.m.forward = torch.neg"),
    "forward hook": (LINEAR, "self.m(self.x)", "self.m.register_forward_hook(lambda *_: 0)"),
    "gradient hook": (LINEAR, GRADIENT, "self.m.weight.register_hook(torch.neg)"),
    "in a gradient hook": (f"{LINEAR}; G = 1; self.m.weight.register_hook(lambda g: G * g)",
                           GRADIENT, "G = 2"),
    "frozen": (LINEAR, "self.m(self.x)", "self.m.requires_grad_(False)"),
    "PyTorch's optimiser": (
        f"{LINEAR}; self.o = torch.optim.SGD(self.m.parameters(), 0.1)",
        "self.m(self.x).sum().backward(); self.o.param_groups[0]['lr']; self.m.zero_grad()",
        "self.o.param_groups[0]['lr'] = 0.2",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("setup", "read", "change"), NOTICED.values(), ids=NOTICED)
def test_a_change_is_noticed_and_an_unrelated_one_is_not(setup, read, change):
    names, run = followed(setup, f"self.x + 1; {read}")
    guards = run()
    exec("self.unrelated += 1; self.new = 1; self.x.add_(1); UNRELATED = 1", names)
    assert not guards.changed() and not guards.moved()
    exec(change, names)
    assert guards.changed() or guards.moved()


REFUSED = {
    "array": ("self.a = np.ones(1)", "self.a[0]"),
    "array in a list": ("self.a = [np.ones(1)]", "self.a[0][0]"),
    "NumPy's generator": ("", "np.random.rand()"),
    "own generator": ("self.g = np.random.default_rng(0)", "self.g.normal()"),
    "random": ("", "random.random()"),
    "random in Python": ("", "random.uniform(0, 1)"),
    "PyTorch's generator": ("", "torch.rand(1)"),
    "PyTorch's seed": ("", "torch.initial_seed()"),
    "clock": ("", "time.time()"),
    "variable": ("", "os.environ.get('RATE')"),
    "file": ("", "open('written', 'w')"),
    "print": ("", "print(1)"),
    "iterator": ("self.i = itertools.count()", "next(self.i)"),
    "generator": ("self.i = (i for i in range(9))", "next(self.i)"),
    "cache": ("f = functools.cache(lambda: 1)", "f()"),
    "import": ("", "from random import random"),
    "vars": ("", "vars(self)"),
    "globals": ("", "globals()"),
    "attrgetter": ("", "operator.attrgetter('unrelated')(self)"),
    "kept getattr": ("get = getattr", "get(self, 'unrelated')"),
    "__getattribute__": ("", "object.__getattribute__(self, 'unrelated')"),
    "copy": ("", "copy.copy(self.box)"),
    "missing attribute": ("def f():\n try: [self][0].c\n except Exception: pass", "f()"),
    "swallowed": ("def f():\n try: time.time()\n except BaseException: pass", "f()"),
    "item": ("", "self.x[0].item()"),
    "if": ("", "1 if self.x[0] else 2"),
    "math": ("", "math.exp(self.x[0])"),
    "tolist": ("", "(2 * self.x).tolist()"),
    "numpy": ("", "self.x.numpy()"),
    "ufunc": ("", "np.exp(self.x)"),
    "text": ("", "str(self.x)"),
    "list of tensors": ("", "torch.tensor([self.x[0]])"),
    "mask": ("", "len(self.x[self.x > 0])"),
    "nonzero": ("", "self.x.nonzero()"),
}


@pytest.mark.parametrize(("setup", "read"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_guarded_is_refused(setup, read):
    before = sys.gettrace(), builtins.getattr
    with pytest.raises(Untraceable):
        followed(setup, read)[1]()
    assert (sys.gettrace(), builtins.getattr) == before


WRITES = {
    "attribute": ("self.n = 0", "self.n += 1", "self.n == 0"),
    "new attribute": ("", "[self.box][0].n = 1", "not vars(self.box)"),
    "setattr": ("", "setattr(self.box, 'n', 1)", "not vars(self.box)"),
    "class": ("Box.n = 0", "Box.n += 1", "Box.n == 0"),
    "global": ("G = 0", "global G; G += 1", "G == 0"),
    "list": ("self.l = [1]", "self.l.append(2)", "self.l == [1]"),
    "dict": ("self.d = {'n': 0}", "self.d['n'] += 1", "self.d == {'n': 0}"),
    "data": ("", "self.x.data = 2 * self.x", "self.x.sum() == 2"),
    "grad": (LINEAR, "self.m(self.x).sum().backward()", "self.m.bias.grad is None"),
    "module": (LINEAR, "self.m.last = self.x + 1", "not hasattr(self.m, 'last')"),
    "before a refusal": (
        "self.n = 0; self.i = iter([1])",
        "self.n += 1; self.x.add_(1); next(self.i)",
        "(self.n, self.x.sum(), list(self.i)) == (0, 2, [1])",
    ),
    "batch norm": (
        "self.m = nn.BatchNorm1d(1)",
        "self.m(self.x[:, None]); time.time()",
        "self.m.running_mean == self.m.num_batches_tracked == 0",
    ),
}


@pytest.mark.parametrize(("setup", "write", "untouched"), WRITES.values(), ids=WRITES)
def test_a_call_that_changes_python_is_refused_and_leaves_no_trace(setup, write, untouched):
    names, run = followed(setup, write)
    with pytest.raises(Untraceable):
        run()
    assert eval(untouched, names)


@pytest.mark.parametrize(
    ("setup", "read", "change"),
    [
        ("self.c = 0.5", "self.x * self.c", "self.c = 1 / float('2')"),
        (FROZEN, "self.x * self.s.a", "self.s = dataclasses.replace(self.s, b=2.0)"),
        ("self.mean = 0.0", "(self.x * np.sqrt(np.pi), self)[0].mean()", "self.mean = 1.0"),
        ("self.debug = False", "self.x + 1; self.debug and print(time.time())", ""),
        ("", "torch.distributions.Normal(self.x, 1.0, validate_args=False).entropy()", ""),
        (
            "self.m = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2), nn.GELU())",
            "self.m(self.x)",
            "",
        ),
    ],
)
def test_harmless_code_and_changes_pass(setup, read, change):
    names, run = followed(setup, read)
    guards = run()
    exec(change, names)
    assert not guards.changed()


def test_autocast_is_noticed():
    guards = followed(LINEAR, "self.m(self.x)")[1]()
    with torch.autocast("cpu"):
        assert guards.changed()
    assert not guards.changed()


HOLDERS = [
    ("[{}]", "{}[0]"),
    ("({},)", "next(iter({}))"),
    ("dict(k={})", "{}.get('k')"),
    ("types.SimpleNamespace(c={})", "{}.c"),
    ("types.SimpleNamespace(c={})", "getattr({}, 'c')"),
    ("type('Kind', (), dict(c={}))", "{}.c"),
    ("(lambda v: lambda: v)({})", "{}()"),
    ("functools.partial(lambda v: v, {})", "{}()"),
    ("[{}]", "[v for v in {}][0]"),
]


@given(st.lists(st.sampled_from(HOLDERS), max_size=6))
def test_a_change_is_noticed_through_any_chain_of_holders(chain):
    held, read = "self.box", "self.held"
    for (wrap, _), (_, unwrap) in zip(chain, reversed(chain), strict=True):
        held, read = wrap.format(held), unwrap.format(read)
    names, run = followed(f"self.box.value = 1; self.held = {held}", f"self.x * {read}.value")
    guards = run()
    assert not guards.changed()
    names["self"].box.value = 2
    assert guards.changed().endswith("value")
