"""Compose copies some secrets into a container, instead of mounting them. Clones need them too."""

import io
import tarfile
from typing import Any

from foresail.scaler.engine import Engine


def copied_secrets(engine: Engine, model: Any) -> bytes | None:
    """As a tar archive of the root."""
    folder = engine.download(f"containers/{model['Id']}/archive", path="/run/secrets")
    if folder is None:
        return None
    mounts = tuple(f"{mount['Destination']}/" for mount in model["Mounts"])
    packed = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(folder)) as old, tarfile.open(None, "w", packed) as new:
        files = [each for each in old if each.isfile()]
        copied = [each for each in files if not f"/run/{each.name}/".startswith(mounts)]
        for member in copied:
            member.name = f"run/{member.name}"
            new.addfile(member, old.extractfile(member))
    return packed.getvalue() if copied else None
