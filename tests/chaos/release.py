"""Gets the source of the released version, from which a round can upgrade."""

import subprocess

from tests.processes import ROOT

COMMIT = "d827534"


class MissingReleaseError(Exception):
    pass


def unpack(folder):
    """Returns the folder to import `strands_belay` from."""
    try:
        archive = subprocess.run(
            ["git", "archive", COMMIT, "src"], cwd=ROOT, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        raise MissingReleaseError(
            f"The released commit {COMMIT} is not in this clone. "
            "If the clone is shallow, run `git fetch --unshallow`."
        ) from None
    (target := folder / "released").mkdir()
    subprocess.run(["tar", "-x", "-C", target], input=archive.stdout, check=True)
    return target / "src"
