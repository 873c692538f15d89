"""Files that callers send, to and from Strands content blocks."""

import mimetypes
import re

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.wire import Json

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


class UnsupportedMediaError(InvalidRequestError):
    pass


def block_of_file(data: bytes, media_type: str, name: str, place: int) -> Json:
    """`place` tells files of one message apart, as some providers insist."""
    given = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
    media_type, name = given.partition(";")[0].strip().lower(), name or f"file {place}"
    if media_type in _TEXT or media_type.startswith("text/"):
        try:
            return {"text": f"{name}:\n{data.decode('utf-8-sig')}"}
        except UnicodeDecodeError:
            raise InvalidRequestError(f"The file in part {place} is not UTF-8 text.") from None
    if media_type not in _MEDIA:
        raise UnsupportedMediaError(
            f"The media type {media_type[:100]!r} is not supported. Use: {', '.join(INPUT_MODES)}."
        )
    kind, format = _MEDIA[media_type]
    content: Json = {"format": format, "source": {"bytes": data}}
    if kind == "document":
        # Bedrock refuses a name with a dot, most other punctuation, or two spaces in a row.
        content["name"] = " ".join([*re.findall(r"[A-Za-z0-9-]+", name[:100]), f"({place})"])
    return {kind: content}


def block_of_address(url: str, media_type: str, name: str) -> Json:
    """To fetch it would let any caller reach into the network that this runs in."""
    what = " ".join(filter(None, [name, media_type])) or "A file"
    return {"text": f"{what} is at {url}"}


def file_in(block: Json) -> tuple[str, str, bytes] | None:
    """The kind of block, the media type and the bytes, if the block holds a file."""
    for media_type, (kind, format) in _MEDIA.items():
        match block.get(kind):
            case {"format": given, "source": {"bytes": bytes(data)}} if given == format:
                return kind, media_type, data
    return None
