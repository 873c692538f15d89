"""Lists or saves the files that a run's tools have attached."""

from pathlib import Path

from strands_belay.cli import output
from strands_belay.client import Run
from strands_belay.contract.errors import InvalidRequestError


async def list_or_save(run: Run, folder: Path | None) -> None:
    for file in (await run.result()).files:
        if file.url:
            output.note(f"The file {file.name} is at {file.url}")
        elif folder is None:
            output.note(f"It has the file {file.name}. To get it, add --save FOLDER.")
        else:
            output.note(f"Saved {_save(folder, file.name, file.id, await run.file(file.id))}.")


def _save(folder: Path, name: str, id: str, data: bytes) -> Path:
    """If another file has the name, this one gets its id too, which stands for its content."""
    path = folder / Path(name).name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != data:
            path = path.with_stem(f"{path.stem}-{id}")
        if not path.exists():
            path.write_bytes(data)
    except OSError as error:
        raise InvalidRequestError(f"Cannot save {path}: {error.strerror}.") from None
    return path
