"""Environment variables, which Docker's secrets give as files."""

import os
from pathlib import Path


def read(name: str) -> str | None:
    """NAME, or else the content of the file that NAME_FILE names."""
    if name in os.environ or not (path := os.getenv(f"{name}_FILE")):
        return os.getenv(name)
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise ValueError(f"{name}_FILE names {path}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{name}_FILE names {path}, which is not UTF-8 text") from None
