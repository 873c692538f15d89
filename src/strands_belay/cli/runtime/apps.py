"""Imports the app that a command names."""

import importlib
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.worker import App


def load_app(target: str) -> App:
    """`target` is `app.py`, `app.py:name`, `package.module` or `package.module:name`.

    `name` is a plugin, or else an agent, a factory or a program, which is offered under that name.
    """
    place, name = _split(target)
    module = _import(place)
    # These import Strands, which is slow to load, and a client command needs only the options.
    from strands_belay.cli.runtime import targets
    from strands_belay.plugin import BelayPlugin

    plugins = {key: it for key, it in vars(module).items() if isinstance(it, BelayPlugin)}
    if not name and (len(plugins) == 1 or "plugin" in plugins):
        name = "plugin" if "plugin" in plugins else next(iter(plugins))
    if not hasattr(module, name):
        wanted = "no single BelayPlugin"
        wanted = f"no BelayPlugin named {name!r}, and no such agent or function" if name else wanted
        choices = targets.names_in(module) if name or not plugins else plugins
        fix = f"Name one, as {place}:NAME, of: {', '.join(choices)}."
        fix = fix if choices else "Add `plugin = BelayPlugin(agents={...})` to it."
        whole = "" if plugins else " `belay exec` runs a whole script."
        raise InvalidRequestError(f"{place} has {wanted}. {fix}{whole}")
    client, worker = (_options(module, key) for key in ("client_options", "worker_options"))
    file = module.__file__ or place
    if name in plugins:
        return App(plugins[name], client, worker, target, file)
    return App(targets.plugin_for(module, name, place), client, worker, target, file, name)


def load_client_options(target: str) -> Mapping[str, Any]:
    """The module needs no plugin, so a codec can live where Strands is never imported."""
    return _options(_import(_split(target)[0]), "client_options")


def _split(target: str) -> tuple[str, str]:
    place, colon, name = target.rpartition(":")
    return (place, name) if colon and name.isidentifier() else (target, "")


def _options(module: ModuleType, name: str) -> Mapping[str, Any]:
    options = getattr(module, name, {})
    if not isinstance(options, Mapping):
        raise InvalidRequestError(
            f"{module.__name__}.{name} must be a dict, not {type(options).__name__}."
        )
    return options


def _import(place: str) -> ModuleType:
    file = Path(place).resolve() if place.endswith(".py") else None
    if file and not file.is_file():
        raise InvalidRequestError(f"There is no file {place}.")
    # By its name, because the workflow sandbox and isolated tools import it again that way.
    sys.path.insert(0, str(file.parent if file else Path.cwd()))
    try:
        module = importlib.import_module(file.stem if file else place)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" at {Path(frames[0].filename).name}:{frames[0].lineno}" if frames else ""
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InvalidRequestError(f"Could not import {place}{where}: {cause}") from error
    if file and Path(module.__file__ or "").resolve() != file:
        raise InvalidRequestError(f"Rename {place}: another module is called {file.stem!r}.")
    return module
