"""Lets a tool or a program hand a file back with its run's result."""

import base64
import hashlib
import mimetypes
import re
from urllib.parse import urlsplit

from strands_belay.app.recorded import current_recorder
from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError, TooLargeError
from strands_belay.contract.journal.entries import Attach
from strands_belay.contract.views.models import File

_MAX_NAME, _MAX_URL = 200, 4000


def attach_file(
    name: str, data: bytes | None = None, *, url: str | None = None, media_type: str | None = None
) -> File:
    """Add a file to the run's result, by its bytes or by its address. The model is not shown it.

    To attach the same file again, as a retry does, changes nothing. Outside Belay it only checks.

    Args:
        name: A file name with no folder, such as `report.pdf`.
        media_type: Left out, it is guessed from the name.
    """
    is_plain = isinstance(name, str) and name.isprintable() and not re.search(r"[/\\]", name)
    if not (is_plain and name.strip(". ") and len(name) <= _MAX_NAME):
        raise InvalidRequestError(
            f"A file's name must be 1 to {_MAX_NAME} printable characters, with no folder."
        )
    media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
    if not re.fullmatch(r"[\w.+-]{1,100}/[\w.+-]{1,100}(; ?[\w=.-]{1,50})?", media_type, re.ASCII):
        raise InvalidRequestError(f"{media_type[:50]!r} is not a media type, such as image/png.")
    if isinstance(data, bytes | bytearray) and url is None:
        if len(data) > sizes.MESSAGE:
            described = sizes.describe(len(data), sizes.MESSAGE)
            raise TooLargeError(f"The file is {described}. Attach it by its url instead.")
        size, content = len(data), bytes(data)
    elif data is None and isinstance(url, str):
        is_web = urlsplit(url).scheme in ("http", "https") and url.isprintable()
        if not is_web or len(url) > _MAX_URL:
            raise InvalidRequestError(f"url must be http or https, of up to {_MAX_URL} characters.")
        size, content = None, url.encode()
    else:
        raise InvalidRequestError("Give a file either its data, as bytes, or its url.")
    id = hashlib.sha256(f"{name}\n{media_type}\n{size}\n".encode() + content).hexdigest()[:24]
    file = File(id=id, name=name, media_type=media_type, size=size, url=url)
    if recorder := current_recorder.get():
        recorder.attach(Attach(file=file, data=None if url else base64.b64encode(content).decode()))
    return file
