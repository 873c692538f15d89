"""A2A parts, to and from Strands content blocks and JSON."""

import json
from collections.abc import Iterable
from typing import Any

from a2a.types import Part
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests import media
from strands_belay.contract.wire import Json, encode

PACKED = "belay:json"
"""The only key of data that the gateway has turned into JSON text, to spare protobuf the work."""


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
        if isinstance(value := MessageToDict(part.data), dict) and list(value) == [PACKED]:
            return json.loads(str(value[PACKED]), parse_float=number, parse_constant=int)
        return json.loads(json.dumps(value, sort_keys=True), parse_float=number)
    except (ValueError, RecursionError):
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
            return media.block_of_address(part.url, part.media_type, part.filename)
        case "raw":
            return _file_block(part, place)
    raise InvalidParamsError(f"Part {place} is empty. Give it text, raw, url or data.")


def _file_block(part: Part, place: int) -> Json:
    try:
        return media.block_of_file(part.raw, part.media_type, part.filename, place)
    except media.UnsupportedMediaError as error:
        raise ContentTypeNotSupportedError(str(error)) from None
    except InvalidRequestError as error:
        raise InvalidParamsError(str(error)) from None


def parts_of(blocks: Iterable[Json]) -> list[Part]:
    """The text of the blocks, and their files."""
    parts = []
    for block in blocks:
        if "text" in block:
            parts.append(text_part(block["text"]))
        if file := media.file_in(block):
            parts.append(Part(raw=file[2], media_type=file[1]))
    return parts
