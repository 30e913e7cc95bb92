"""Finds the user's part in an agent and in an environment."""

import contextlib
import importlib
from collections.abc import Sequence
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from ..envs.environment import global_generators_kept
from ..envs.registry import is_as_shipped
from . import data_files, factory
from .describe import behaviour, is_foreign
from .pinning import held, pinned
from .sources import AGENT_FILE, Code, Source, traced

AGENT_CLASS = "the agent's class"


def of_file(path: Path) -> Code:
    data_files.listen()
    if code := held(str(path)):
        return code
    file = {AGENT_FILE: Source(path, path.read_bytes())}
    return traced(Code(str(path), (str(path.parent),), file))


def completed(code: Code) -> Code:
    """With the modules that can be found only now that sys.path is longer."""
    return held(code.name) or traced(code) if code.name else code


def of_class(kind: type) -> Code:
    own = next((base for base in kind.__mro__ if not is_foreign(base)), None)
    if own is None:
        return Code()
    describe = behaviour(own)
    return traced(Code(classes={AGENT_CLASS: describe(own)}), describe.modules, as_loaded=True)


def numbered(name: str, index: int) -> str:
    """What the second and later of an agent's files, or of its classes, are called."""
    return f"{name} {index + 1}" if index else name


def joined(codes: Sequence[Code]) -> Code:
    """All of the user's parts in one agent."""
    sources = {name: x for code in codes for name, x in code.sources.items() if name != AGENT_FILE}
    files = [code.sources[AGENT_FILE] for code in codes if AGENT_FILE in code.sources]
    classes = [code.classes[AGENT_CLASS] for code in codes if code.classes]
    return Code(
        next((code.name for code in codes), ""),
        tuple(dict.fromkeys(folder for code in codes for folder in code.folders)),
        {numbered(AGENT_FILE, index): file for index, file in enumerate(files)} | sources,
        {numbered(AGENT_CLASS, index): digest for index, digest in enumerate(classes)},
    )


def of_environment(name: str, agent: Code, seed: int) -> Code:
    """`name` is `module:Id`, or a name that is registered already."""
    module = name.rpartition(":")[0]
    if not module:
        return of_registered(name, agent)
    if code := held(module):
        return code
    code = traced(Code(module, (*agent.folders, str(Path.cwd()))), [module], agent.sources)
    if code.sources:
        data_files.listen()
    if any(source.imports.extends_path for source in code.sources.values()):
        # Making the environment reports a failure, with its remedy.
        with pinned(agent, code), global_generators_kept(seed), contextlib.suppress(Exception):
            importlib.import_module(module)
        code = traced(code, known=agent.sources)
    return code


def of_registered(name: str, agent: Code) -> Code:
    """An id that the user's script, or a module that it imported, has registered."""
    spec = gym.registry.get(name)
    entry = spec and spec.entry_point
    if not spec or not entry:
        return Code()
    inner = getattr(entry, "func", entry)  # of a partial
    module = entry.partition(":")[0] if isinstance(entry, str) else inner.__module__
    in_agent = module in agent.sources or module.startswith("zoo_agent_")
    with contextlib.suppress(Exception):  # Making the environment reports this too.
        own = in_agent or module == "__main__" or traced(Code(), [module]).sources
        if own or not is_as_shipped(spec, module.partition(".")[0]):
            given = {**spec.kwargs, "max_episode_steps": spec.max_episode_steps}
            for number, wrapper in enumerate(spec.additional_wrappers, 1):
                given[f"wrapper{number}"] = wrapper.name
                given |= {f"wrapper{number}.{k}": v for k, v in (wrapper.kwargs or {}).items()}
            if in_agent:  # Its code is recorded with the agent's.
                return Code(arguments=factory.described([], given).arguments)
            entries = entry, *(wrapper.entry_point for wrapper in spec.additional_wrappers)
            made = [load_env_creator(e) if isinstance(e, str) else e for e in entries]
            return factory.described(made, given)
    return Code()
