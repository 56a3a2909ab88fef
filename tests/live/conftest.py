from contextlib import ExitStack, suppress

import httpx
import pytest

from support import eventually, lab

absent = []


@pytest.fixture(scope="package")
def shop():
    with ExitStack() as stack:
        try:
            address = stack.enter_context(lab.swarm())
        except lab.NoEngineError as error:
            absent.append(str(error))
            pytest.skip(f"Docker cannot start here: {error}")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("DOCKER_HOST", address)
        shop = lab.Shop(address)
        eventually(_site_is_up)
        yield shop


def _site_is_up():
    with suppress(httpx.TransportError):
        return httpx.get(lab.SITE, trust_env=False).is_success


def pytest_terminal_summary(terminalreporter):
    for why in absent:
        terminalreporter.write_sep("!", "THE LIVE TESTS DID NOT RUN", red=True, bold=True)
        terminalreporter.write_line(f"Docker cannot start on this machine: {why}")
        terminalreporter.write_line("They need root, and the packages that .ci/run installs.")
