"""What the model is told of a remote task that has ended."""

from collections.abc import Iterable

from a2a.types import Part, Task, TaskState
from a2a.utils.errors import A2AError

from strands_belay.a2a.parts import block_of, data_of, text_of
from strands_belay.contract.wire import Json

_ENDINGS = {
    TaskState.TASK_STATE_CANCELED: "was cancelled",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_REJECTED: "was rejected",
}


def result_of(task: Task) -> Json:
    content = [block for artifact in task.artifacts for block in _content_of(artifact.parts)]
    if ending := _ENDINGS.get(task.status.state):
        why = f"The remote task {ending}. {text_of(task.status.message.parts)}".strip()
        partial = [{"text": "Its work so far:"}, *content] if content else []
        return {"status": "error", "content": [{"text": why}, *partial]}
    content = content or _content_of(task.status.message.parts)
    return {"status": "success", "content": content or [{"text": "It finished with no output."}]}


def _content_of(parts: Iterable[Part]) -> list[Json]:
    content: list[Json] = []
    words: list[str] = []
    for place, part in enumerate(parts, 1):
        if part.HasField("text"):
            words.append(part.text)  # A streamed answer has a part for each word.
        else:
            content += [{"text": "".join(words)}, _block_of(part, place)]
            words = []
    content.append({"text": "".join(words)})
    return [block for block in content if block.get("text", "a file").strip()]


def _block_of(part: Part, place: int) -> Json:
    try:
        if part.HasField("data") and isinstance(data := data_of(part), dict):
            return {"json": data}
        block = block_of(part, place)
    except A2AError:
        block = {}
    if block.keys() & {"text", "image", "document"}:
        return block
    what = " ".join(filter(None, [part.filename, part.media_type])) or "A part"
    return {"text": f"{what} ({len(part.raw)} bytes) cannot be shown in a tool result."}
