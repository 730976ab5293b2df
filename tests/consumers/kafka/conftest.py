import zlib

import pytest

from busyhour.commands.shared.terminal import format_flag
from busyhour.process.logs import LogFormatter
from tests.support.kafka_harness import CLIENTS, KafkaHarness


def pytest_generate_tests(metafunc):
    """Run each test on one client, and on the other if thorough or marked `each_client`."""
    if "client" in metafunc.fixturenames:
        default_client = CLIENTS[zlib.crc32(metafunc.function.__name__.encode()) % len(CLIENTS)]
        uses_all_clients = metafunc.definition.get_closest_marker("each_client")
        marks = {
            name: () if uses_all_clients or name == default_client else pytest.mark.thorough
            for name in CLIENTS
        }
        metafunc.parametrize("client", [pytest.param(name, marks=marks[name]) for name in CLIENTS])


@pytest.fixture
def make_harness(broker, client):
    return lambda *arguments, **settings: KafkaHarness(broker, client, *arguments, **settings)


@pytest.fixture
def harness(make_harness):
    return make_harness()


@pytest.fixture
def site(harness):
    """Return `harness`, for the tests that request it under this name."""
    return harness


@pytest.fixture
def caplog(caplog):
    """Capture the log as the command line formats it."""
    caplog.handler.setFormatter(LogFormatter(True, format_flag))
    return caplog
