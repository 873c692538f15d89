"""The manifest lists exactly what the source uses, and a feature that lacks a name fails alone."""

import ast
import pkgutil
import re
from pathlib import Path
from types import MappingProxyType

import pytest
from mcp.types import Tool
from strands import Agent
from strands.models import BedrockModel
from strands.multiagent import Swarm
from strands.session import FileSessionManager
from strands.tools.mcp import MCPAgentTool, MCPClient
from strands.vended_plugins.goal import GoalLoop

import strands_belay
from strands_belay import InvalidRequestError
from strands_belay.engine.internals import manifest, script_threads, temporal
from strands_belay.engine.internals.manifest import MANIFEST
from strands_belay.testing import ScriptedModel
from tests.internals.support import agent_of
from tests.processes import ROOT
from tests.support import syntax_of

SOURCE = Path(strands_belay.__file__).parent
INTERNALS = SOURCE / "engine/internals"
DOCUMENTED = {"_current_frames", "_getframe", "_exit", "_fields", "_make", "_asdict", "_replace"}
"""Python documents these, though their names start with an underscore."""
LINES = [line for lines in MANIFEST.values() for line in lines.items()]
NEEDS = {need.removeprefix("self.").strip("'") for _, needs in LINES for need in needs.split()}
MODULES = {owner.partition(":")[0] for owner, _ in LINES}
MODULES |= {module.rpartition(".")[2] for module in MODULES}


def is_private(word):
    """Whether it is a private name, a private module, or the start of an interrupt's id."""
    is_ours = word.startswith("_belay") or word == "_event_attributes"  # The second is a suffix.
    looks_private = re.fullmatch(r"([\w.]+\.)?_[a-zA-Z][\w.]*|v1:.*", word)
    return looks_private and not is_ours and word not in DOCUMENTED


def words_used(node):
    match node:
        case ast.Attribute(ast.Name("self" | "cls")):
            return []
        case ast.Attribute(attr=word) | ast.keyword(str(word)) | ast.Constant(str(word)):
            return [word]
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases):
            return [module or "", *(alias.name for alias in aliases)]
        case ast.ClassDef(bases=[ast.Name("EventLoopMetrics")], body=overrides):
            return [it.target.id for it in overrides]
    return []


def names_defined(node):
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
            return [name]
    return []


@pytest.fixture(scope="module")
def source():
    """The nodes of each file in `internals/` but the manifest, and those of each other file."""
    inside, outside = {}, {}
    for file in set(SOURCE.rglob("*.py")) - {INTERNALS / "manifest.py"}:
        side = inside if INTERNALS in file.parents else outside
        side[file] = list(ast.walk(syntax_of(file)))
    return inside, outside


def found(find, files):
    return {word for nodes in files.values() for node in nodes for word in find(node)}


def test_no_private_name_of_another_library_is_used_outside_internals(source):
    own = found(names_defined, outside := source[1])
    foreign = [
        f"{file.relative_to(SOURCE)}:{node.lineno} {word}"
        for file, nodes in outside.items()
        for node in nodes
        for word in words_used(node)
        if is_private(word) and word not in own
    ]
    assert foreign == []


def test_the_manifest_lists_each_private_name_that_internals_uses(source):
    assert set(filter(is_private, found(words_used, source[0]))) - NEEDS - MODULES == set()


def test_the_manifest_lists_nothing_that_internals_does_not_use(source):
    listed = NEEDS | {owner for owner, needs in LINES if not needs}
    assert listed - found(words_used, source[0]) == set()


def test_internals_asks_for_each_optional_feature(source):
    assert set(MANIFEST) - found(words_used, source[0]) == {manifest.CORE}


def test_every_module_in_internals_has_a_file_of_guards():
    modules = {file.name for file in INTERNALS.glob("[!_]*.py")}
    guarded = {file.name.removeprefix("test_") for file in Path(__file__).parent.glob("test_*.py")}
    assert modules and not modules - guarded


def test_the_installed_libraries_have_everything():
    assert [gone for feature in MANIFEST for gone in manifest.missing(feature)] == []


def test_the_release_of_strands_that_an_error_suggests_is_one_that_ci_tests():
    pins = (ROOT / ".ci/floors.txt").read_text() + (ROOT / "constraints.txt").read_text()
    assert "==".join(manifest.KNOWN_TO_WORK["strands"]) in pins.split()


@pytest.fixture
def remove(monkeypatch):
    def remove(owner, name):
        monkeypatch.delattr(pkgutil.resolve_name(owner), name)
        manifest.missing.cache_clear()

    yield remove
    manifest.missing.cache_clear()


def with_mcp(folder):
    tool = MCPAgentTool(Tool(name="remote", inputSchema={}), MCPClient(lambda: None))
    return agent_of(tools=[tool])


def with_bedrock(folder):
    class Offline(ScriptedModel, BedrockModel):
        config = MappingProxyType({"model_id": "scripted"})

    return Agent(model=Offline("Done."), callback_handler=None)


USES = {
    "sessions": (
        ("strands.session:SnapshotSessionManager", "_save_latest"),
        lambda folder: agent_of(session_manager=FileSessionManager("one", str(folder))),
    ),
    "MCP tools": (("strands.tools.mcp:MCPClient", "_is_session_active"), with_mcp),
    "swarms": (("strands.multiagent.swarm", "SwarmNode"), lambda folder: Swarm([agent_of()])),
    "GoalLoop": (
        ("strands.vended_plugins.goal.plugin", "_RunState"),
        lambda folder: agent_of(plugins=[GoalLoop(goal=lambda *_: True, max_attempts=1)]),
    ),
    "Bedrock models": (("botocore.awsrequest", "AWSHTTPSConnection"), with_bedrock),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("feature", USES)
async def test_only_the_run_that_uses_a_feature_fails(env, remove, tmp_path, feature):
    (owner, name), build = USES[feature]
    agents = {"uses": build(tmp_path), "plain": agent_of()}
    remove(owner, name)
    async with env.worker(agents) as belay:
        failed, plain = [await (await belay.start(agent, "go")).result() for agent in agents]
    assert (failed.status, plain.status) == ("failed", "completed")
    assert failed.error.startswith(f"Belay does not support {feature} on ") and name in failed.error


@pytest.mark.parametrize(
    ("owner", "name", "use"),
    [
        ("temporalio.workflow", "_Definition", lambda: temporal.workflow_type(object)),
        ("temporalio.activity", "_Definition", lambda: temporal.activity_type(print)),
        (
            "concurrent.futures.thread",
            "_threads_queues",
            script_threads.start_threads_as_the_main_thread_does,
        ),
    ],
)
def test_the_error_names_the_library_that_has_changed(remove, owner, name, use):
    remove(owner, name)
    with pytest.raises(InvalidRequestError, match=rf"on (temporalio 1|Python 3)\..*{name}"):
        use()
