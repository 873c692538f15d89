"""Files that tools attach, and tool results in events."""

import pytest
from strands import Agent, tool

from strands_belay import (
    BelayPlugin,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    TooLargeError,
    attach_file,
)
from strands_belay.contract.sizes import MIB
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.a2a.support import V1
from tests.cli.shell import Shell
from tests.gateway.support import serving
from tests.support import PNG, all_events, needing_approval, result_texts, scripted

NAME = 'résumé "1".html'


@tool
def report() -> str:
    """Make three files."""
    for _ in range(2):
        attach_file(NAME, b"<script>")
    attach_file("large.png", PNG * 100)
    attach_file("film.mp4", url="https://files.example/film")
    return "Made."


async def test_files_outlast_a_stop_a_resume_and_rollovers(env):
    gate = Gate()
    agents = {"a": scripted(*[ToolUse("report")] * 6, [gate, "Done."], tools=[report])}
    async with env.worker(BelayPlugin(agents, rollover_after=5)) as belay:
        first = await belay.start("a", "go", conversation="c")
        await gate.entered()
        await first.stop()
        files = (await first.result()).files
        gate.open()
        run = await first.resume()
        assert (await run.result()).files == files
        assert (await (await run.resume("more")).result()).files == []
        assert [turn.files async for turn in belay.conversation("c").turns()] == [files, files, []]
    assert [it.file for it in await all_events(first) if it.type == "file"] == files
    assert [(it.name, it.media_type, it.size) for it in files] == [
        (NAME, "text/html", 8),
        ("large.png", "image/png", len(PNG) * 100),
        ("film.mp4", "video/mp4", None),
    ]
    assert await run.file(files[1].id) == PNG * 100
    with pytest.raises(ConflictError, match="Fetch its url"):
        await run.file(files[2].id)
    with pytest.raises(NotFoundError, match="no file"):
        await run.file("nope")


async def test_a_file_is_a_download_an_artifact_and_a_file_on_disk(env, tmp_path):
    agents = {"a": scripted(ToolUse("report"), "Done.", tools=[report])}
    async with env.worker(agents) as belay, serving(belay) as http:
        await (await belay.start("a", "go", id="a/b")).result()
        page, _, film = (await http.get("/runs/a%2Fb")).json()["files"]
        response = await http.get(f"/runs/a%2Fb/files/{page['id']}")
        assert (response.content, response.headers["content-type"]) == (b"<script>", "text/html")
        disposition = "attachment; filename*=UTF-8''r%C3%A9sum%C3%A9%20%221%22.html"
        assert response.headers["content-disposition"] == disposition
        assert (await http.get(f"/runs/a%2Fb/files/{film['id']}")).headers["location"] == film[
            "url"
        ]
        rpc = {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "a/b"}}
        artifacts = (await http.post("/a2a/a", json=rpc, headers=V1)).json()["result"]["artifacts"]
        assert [it["name"] for it in artifacts] == ["answer", NAME, "large.png", "film.mp4"]
        assert (await http.get(artifacts[1]["parts"][0]["url"])).content == b"<script>"
        (tmp_path / NAME).write_text("Mine.")
        sh = Shell(
            tmp_path, belay, TEMPORAL_ADDRESS=env.server.address, BELAY_TASK_QUEUE=belay.task_queue
        )
        done = await sh("result", "a/b", "--save", ".")
    assert done.code == 0 and film["url"] in done.err
    assert sorted(it.read_bytes() for it in tmp_path.glob("*.html")) == [b"<script>", b"Mine."]


async def test_a_program_attaches_and_too_much_is_the_tools_error(env):
    @tool
    def flood() -> str:
        """Attach too much."""
        for number in range(3):
            attach_file(f"{number}.bin", bytes(7 * MIB))

    def program(prompt):
        attach_file("notes.txt", b"Notes.")
        agent = Agent(model=ScriptedModel(ToolUse("flood"), "Done."), tools=[flood])
        agent(prompt)
        return result_texts(agent.messages)[0]

    async with env.worker(BelayPlugin(programs={"a": program})) as belay:
        result = await (await belay.start("a", "go")).result()
    assert "21.1 MiB, over the limit of 20 MiB" in result.text
    assert [it.name for it in result.files] == ["notes.txt", "0.bin", "1.bin"]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("../a", {"data": b""}, "no folder"),
        ("a\n", {"data": b""}, "printable"),
        ("a", {}, "either"),
        ("a", {"data": "text"}, "as bytes"),
        ("a", {"url": "javascript:alert(1)"}, "http or https"),
        ("a", {"data": b"", "media_type": "a/b\r\nc: d"}, "not a media type"),
        ("a", {"data": bytes(10 * MIB + 1)}, "10.1 MiB"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(name, options, words):
    with pytest.raises((InvalidRequestError, TooLargeError), match=words):
        attach_file(name, **options)


async def test_events_name_their_reply_and_hold_each_result(env):
    @tool
    def echo(size: int) -> str:
        """Echo."""
        return "x" * size

    uses = ["Calling.", ToolUse("echo", size=2), ToolUse("echo", size=20_000), ToolUse("report")]
    factory = scripted(uses, "Done.", tools=[echo, report])
    async with env.worker({"a": lambda: needing_approval(factory(), "report")}) as belay:
        run, events = await belay.start("a", "go"), []
        async for event in run.events():
            events.append(event)
            if event.type == "waiting":
                [question] = event.interrupts
                await run.respond({question.id: "no"})
    one, two = (it for it in events if it.type == "step")
    assert {it.message_id: it.text for it in events if it.type == "text"} == {
        one.message_id: "Calling.",
        two.message_id: "Done.",
    }
    results = {it.tool.key: it for it in events if it.output}
    short, long, denied = (results[call.key] for call in one.calls)
    assert (short.output, short.clipped, long.clipped) == ([{"text": "xx"}], False, True)
    assert (await run.tool_result(long.tool.key))["content"] == [{"text": "x" * 20_000}]
    assert (denied.type, denied.tool.key) == ("tool_skipped", question.call)
