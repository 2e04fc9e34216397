"""The secret that every call carries. The service itself keeps only its digest."""

import hashlib
import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from fairset.errors import InputError

VARIABLE = "FAIRSET_TOKEN"
MIN_CHARACTERS = 16


def default_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "fairset" / "token"


def checked(token: str, origin: object) -> str:
    token = token.strip()
    if len(token) < MIN_CHARACTERS or not all("!" <= character <= "~" for character in token):
        raise InputError(
            f"The token in {origin} must be at least {MIN_CHARACTERS} ASCII characters without spaces. "
            "`openssl rand -hex 32` makes one."
        )
    return token


def from_environment() -> str | None:
    return checked(os.environ[VARIABLE], VARIABLE) if os.environ.get(VARIABLE) else None


def read(file: Path) -> str:
    try:
        if file.stat().st_mode & 0o077:
            raise InputError(f"Others have access to the token in {file}. Run `chmod 600` on it.")
        return checked(file.read_text("utf-8-sig", errors="replace"), file)
    except OSError as error:
        raise InputError(f"The token in {file} can't be read: {error.strerror}.") from None


def _make(file: Path) -> None:
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as partial:  # Its owner's alone from the start.
            print(secrets.token_hex(32), file=partial, flush=True)
            with suppress(FileExistsError):  # Of two first starts, one wins and both use its token.
                os.link(partial.name, file)
    except OSError as error:
        raise InputError(f"No token can be stored in {file}: {error.strerror}. Set {VARIABLE} instead.") from None


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def service_digest(file: Path | None) -> str:
    """Of the token in `file`, else in the environment, else in the default file. A missing file is made."""
    if not file and (token := from_environment()):
        return digest(token)
    if not (file := file or default_file()).exists():
        _make(file)
    return digest(read(file))


def authorises(header: str, expected_digest: str) -> bool:
    scheme, _, token = header.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(digest(token.strip()), expected_digest)
