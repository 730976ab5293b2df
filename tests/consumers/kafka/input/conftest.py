import pytest

from tests.support.schema_registry import FakeSchemaRegistry


@pytest.fixture
def registry():
    with FakeSchemaRegistry() as server:
        yield server
