"""Private names of other libraries are used only in `compat/`, and each module there has guards."""

import ast
from pathlib import Path

import strands_belay

SOURCE = Path(strands_belay.__file__).parent
COMPAT = SOURCE / "engine/internals"
DOCUMENTED = {"_current_frames", "_exit", "_fields", "_make", "_asdict", "_replace"}
"""Python documents these, though their names start with an underscore."""


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def names_used(node):
    match node:
        case ast.Attribute(ast.Name("self" | "cls")):
            return []
        case ast.Attribute(attr=name):
            return [name]
        case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
            return [name]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in aliases)]
            return ".".join(paths).split(".")
    return []


def names_defined(node):
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
            return [name]
    return []


def test_no_private_name_of_another_library_is_used_outside_compat():
    files = [file for file in SOURCE.rglob("*.py") if COMPAT not in file.parents]
    nodes = [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text()))]
    own = {name for _, node in nodes for name in names_defined(node)}
    foreign = [
        f"{file.relative_to(SOURCE)}:{node.lineno} {name}"
        for file, node in nodes
        for name in names_used(node)
        if is_private(name) and name not in own
    ]
    assert foreign == []


def test_every_module_in_compat_has_a_file_of_guards():
    modules = {file.name for file in COMPAT.glob("[!_]*.py")}
    guarded = {file.name.removeprefix("test_") for file in Path(__file__).parent.glob("test_*.py")}
    assert modules and not modules - guarded
