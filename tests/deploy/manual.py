"""docs/deploy.md, followed as a reader would."""

import os
import re
import subprocess
from functools import cache

from support.images import ROOT


def blocks(heading, language):
    page = (ROOT / "docs" / "deploy.md").read_text()
    section = re.search(rf"^#+ {heading}\n(.*?)^##", page, re.M | re.S)[1]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.M | re.S)


def follow(heading, folder, **variables):
    [commands] = blocks(heading, "sh")
    return shell(commands, folder, **variables)


def shell(commands, folder, **variables):
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", commands.replace("docker compose", _compose())],
        cwd=folder,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, f"{commands}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@cache
def _compose():
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True)
    return "docker-compose" if plugin.returncode else "docker compose"
