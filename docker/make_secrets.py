"""Generates the secrets that are missing. Each folder is a volume, for those that need it."""

import base64
import json
import os
import secrets
from pathlib import Path

ROOT = Path("/run/secrets")
OUR_USER = 10001  # in all of Foresail's images


def keep(name: str, fresh: str) -> str:
    """The secret of this name, which is `fresh` only if there was none."""
    path = ROOT / name
    if not path.exists():
        partial = path.with_name("partial")
        partial.write_text(fresh)
        # PostgreSQL's user differs between its images, and no other container has its volume.
        partial.chmod(0o644 if name.startswith("postgres/") else 0o600)
        os.chown(partial, OUR_USER, OUR_USER)
        partial.rename(path)
    return path.read_text()


keep("scaler/token", secrets.token_hex())
keep("postgres/postgres", secrets.token_hex())
for role in ("mlflow", "airflow"):
    password = keep(f"postgres/{role}", secrets.token_hex())
    keep(f"{role}/pgpass", f"postgres:*:{role}:{role}:{password}\n")
keep("airflow/fernet-key", base64.urlsafe_b64encode(secrets.token_bytes(32)).decode())
keep("airflow/api-key", secrets.token_hex())
keep("airflow/jwt-key", secrets.token_hex(64))
keep("login/passwords.json", json.dumps({"admin": secrets.token_hex(12)}) + "\n")
