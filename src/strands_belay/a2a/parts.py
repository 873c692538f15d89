"""A2A parts, to and from Strands content blocks and JSON."""

import json
import mimetypes
import re
from collections.abc import Iterable
from typing import Any

from a2a.types import Part
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from strands_belay.contract.wire import Json, encode

_OFFICE = "application/vnd.openxmlformats-officedocument"
# Strands' kind of block and its format, by media type.
_MEDIA = {
    "image/png": ("image", "png"),
    "image/jpeg": ("image", "jpeg"),
    "image/gif": ("image", "gif"),
    "image/webp": ("image", "webp"),
    "application/pdf": ("document", "pdf"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{_OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{_OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
    "audio/mpeg": ("audio", "mp3"),
    "audio/wav": ("audio", "wav"),
    "video/mp4": ("video", "mp4"),
    "video/webm": ("video", "webm"),
}
_TEXT = ("text/plain", "text/markdown", "text/csv", "text/html", "application/json")
INPUT_MODES = (*_TEXT, *_MEDIA)


def text_part(text: str) -> Part:
    # Protobuf refuses the lone surrogates that broken model output can hold.
    return Part(text=text.encode(errors="replace").decode())


def data_part(value: Any) -> Part:
    text = text_part(json.dumps(value, ensure_ascii=False, default=encode)).text
    part = Part(media_type="application/json")
    try:
        ParseDict(json.loads(text, parse_constant=str), part.data, max_recursion_depth=60)
    except (ParseError, OverflowError):
        # Protobuf cannot hold it, and an error here would make the task unreadable for good.
        return Part(text=text, media_type="application/json")
    return part


def data_of(part: Part) -> Any:
    """The JSON in a data part. Protobuf holds every number as a float, so 2.0 comes back as 2."""

    def number(text: str) -> float:
        value = float(text)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    try:
        # Protobuf orders keys differently in each process, and a retry must give the same prompt.
        return json.loads(json.dumps(MessageToDict(part.data), sort_keys=True), parse_float=number)
    except ValueError:
        raise InvalidParamsError("A data part holds a number that is not finite.") from None


def text_of(parts: Iterable[Part], separator: str = "\n") -> str:
    return separator.join(part.text for part in parts if part.text)


def block_of(part: Part, place: int) -> Json:
    """`place` tells files of one message apart, as some providers insist."""
    match part.WhichOneof("content"):
        case "text":
            return {"text": part.text}
        case "data":
            return {"text": json.dumps(data_of(part), ensure_ascii=False)}
        case "url":
            # Fetching it would let any caller reach into the network that this runs in.
            what = " ".join(filter(None, [part.filename, part.media_type])) or "A file"
            return {"text": f"{what} is at {part.url}"}
        case "raw":
            return _file_block(part, place)
    raise InvalidParamsError(f"Part {place} is empty. Give it text, raw, url or data.")


def _file_block(part: Part, place: int) -> Json:
    given = part.media_type or mimetypes.guess_type(part.filename)[0] or "application/octet-stream"
    media_type, name = given.partition(";")[0].strip().lower(), part.filename or f"file {place}"
    if media_type in _TEXT or media_type.startswith("text/"):
        try:
            return {"text": f"{name}:\n{part.raw.decode('utf-8-sig')}"}
        except UnicodeDecodeError:
            raise InvalidParamsError(f"The file in part {place} is not UTF-8 text.") from None
    if media_type not in _MEDIA:
        raise ContentTypeNotSupportedError(
            f"The media type {media_type[:100]!r} is not supported. Use: {', '.join(INPUT_MODES)}."
        )
    kind, format = _MEDIA[media_type]
    content: Json = {"format": format, "source": {"bytes": part.raw}}
    if kind == "document":
        # Bedrock refuses a name with a dot, most other punctuation, or two spaces in a row.
        content["name"] = " ".join([*re.findall(r"[A-Za-z0-9-]+", name[:100]), f"({place})"])
    return {kind: content}


def parts_of(blocks: Iterable[Json]) -> list[Part]:
    """The text of the blocks, and their files."""
    parts = []
    for block in blocks:
        if "text" in block:
            parts.append(text_part(block["text"]))
        for media_type, (kind, format) in _MEDIA.items():
            match block.get(kind):
                case {"format": given, "source": {"bytes": bytes(raw)}} if given == format:
                    parts.append(Part(raw=raw, media_type=media_type))
    return parts
