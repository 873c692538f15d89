"""The reference lists each public name, route, command, event and limit, and lists it once."""

import dataclasses
import importlib
import inspect
import re
import typing

import pytest

import strands_belay as belay
from strands_belay.cli import dispatch
from strands_belay.contract import sizes
from strands_belay.contract.requests import request, webhooks
from strands_belay.gateway import Quotas, create_app
from strands_belay.gateway.middleware import limits
from tests.processes import ROOT

MODULES = [
    importlib.import_module(f"strands_belay{name}")
    for name in ("", ".gateway", ".testing", ".tools", ".workflows")
]
METHODS = {
    kind: [name for name in dir(getattr(belay, kind)) if not name.startswith("_")]
    for kind in ("Belay", "Conversation", "Run")
}


def table(page, header):
    """The rows of the table whose first line starts with `header`, as lists of cells."""
    text = (ROOT / "docs" / page).read_text()
    lines = text[text.index(f"\n| {header}") + 1 :].partition("\n\n")[0].splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def codes(rows, column=0):
    return [code for row in rows for code in re.findall(r"`([^`]+)`", row[column])]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [it.name for it in found if it.kind is not it.VAR_KEYWORD and it.name != "self"]


def test_names():
    exported = [name for module in MODULES for name in module.__all__]
    assert sorted(codes(table("reference.md", "Module"), 1)) == sorted(exported)


@pytest.mark.parametrize(
    ("page", "heading", "kind"),
    [
        ("reference.md", "`BelayPlugin(", belay.BelayPlugin),
        ("reference.md", "`AgentSpec(", belay.AgentSpec),
        ("stopping.md", "## Tool policies", belay.ToolPolicy),
        ("http.md", "### Quotas", Quotas),
    ],
)
def test_settings(page, heading, kind):
    text = (ROOT / "docs" / page).read_text().partition(f"\n{heading}")[2]
    rows = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0].splitlines()
    listed = codes([row.strip("|").split("|") for row in rows[2:]])
    assert sorted(listed) == sorted(set(parameters(kind)) - {"factory"})


@pytest.mark.parametrize("name", METHODS)
def test_methods_and_their_arguments(name):
    calls = codes(table("reference.md", "Call"))
    listed = re.findall(rf"\b{name.lower()}\.(\w+)\(", " ".join(calls).lower())
    assert sorted(listed) == METHODS[name]
    for method in METHODS[name]:
        [call] = [
            it for it in calls if f"{name.lower()}.{method}(" in it.replace("Belay.", "belay.")
        ]
        for parameter in () if "..." in call else parameters(getattr(getattr(belay, name), method)):
            assert re.search(rf"\b{parameter}\b", call), call


def test_fields_of_results():
    rows = {row[0].strip("`"): row for row in table("reference.md", "Model")}
    for name in ("RunResult", "Progress", "RunSummary", "ConversationSummary", "Turn"):
        assert set(getattr(belay, name).model_fields) <= set(codes([rows[name]], 1)), name


def test_routes():
    paths = create_app(belay.Belay(type("Client", (), {"namespace": "any"}))).openapi()["paths"]
    routes = [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]
    assert sorted(codes(table("http.md", "Route"))) == sorted(routes)


def test_commands():
    app = dispatch._app()
    names = [name for name in app if not name.startswith("-") and name != "conversation"]
    names += [f"conversation {name}" for name in app["conversation"] if not name.startswith("-")]
    listed = [
        re.match(r"[a-z -]+", it)[0].strip() for it in codes(table("cli.md", "Command | What"))
    ]
    assert sorted([*listed, "demo"]) == sorted(names)


def test_events():
    files = ("contract/journal/fold.py", "contract/journal/pauses.py", "history/segment.py")
    source = "".join((ROOT / "src/strands_belay" / file).read_text() for file in files)
    patterns = (
        r'"type": "(\w+)"',
        r'_tool_event\(call, "(\w+)"',
        r'kind = "(\w+)" if .* else "(\w+)"',
    )
    made = {kind for it in patterns for match in re.finditer(it, source) for kind in match.groups()}
    made.remove("live")  # It names a reply's channel, and readers never give it out.
    assert sorted(codes(table("reference.md", "`type`"))) == sorted(made)


def test_limits():
    def as_written(value):
        for unit, size in (("MiB", sizes.MIB), ("KiB", sizes.KIB)):
            if value % size == 0:
                return f"{value // size} {unit}"
        return f"{value:,}"

    stated = str(table("reference.md", "What | Limit") + table("http.md", "What | Limit"))
    numbers = {name: it for name, it in vars(sizes).items() if name.isupper() and type(it) is int}
    numbers |= {
        name: it
        for module in (request, webhooks, limits)
        for name, it in vars(module).items()
        if name.startswith("MAX_")
    }
    for name in set(numbers) - {"KIB", "MIB", "MAX_SECONDS"}:
        assert re.search(rf"\b{as_written(numbers[name])}\b", stated), name


def test_public_names_have_docstrings():
    things = {name: getattr(module, name) for module in MODULES for name in module.__all__}
    things |= {
        f"{kind}.{name}": getattr(things[kind], name)
        for kind, names in METHODS.items()
        for name in names
    }

    def lacks_one(name, thing):
        is_made_up = dataclasses.is_dataclass(thing) and thing.__doc__.startswith(f"{name}(")
        # A type alias has its docstring on the line after it, where editors look.
        return is_made_up or not (thing.__doc__ or typing.get_origin(thing))

    assert [name for name, thing in things.items() if lacks_one(name, thing)] == []
