"""Command-line options and fixtures for all tests."""

import pytest


def pytest_addoption(parser):
    """Add the `--thorough` option to `parser`."""
    parser.addoption("--thorough", action="store_true", help="also run the slowest Kafka tests")


def pytest_collection_modifyitems(config, items):
    """Deselect the `items` marked `thorough`, unless `config` has that option set."""
    if not config.getoption("thorough"):
        deselected = [item for item in items if item.get_closest_marker("thorough")]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """A real Kafka broker on loopback. All tests share it, so topic names must be unique."""
    from tests.support.broker import Broker, require_java

    require_java()
    with Broker(tmp_path_factory.mktemp("kafka")) as kafka_broker:
        yield kafka_broker
