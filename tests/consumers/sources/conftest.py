import pytest

from busyhour.consumers.sources.reader import read_traffic
from busyhour.consumers.sources.settings import FileSettings
from busyhour.stream.settings import ModelSettings


@pytest.fixture
def read(tmp_path):
    """Read contents or paths. Each keyword is a setting of the reader or of the model."""

    def read(*contents, daily=False, measures_of_feed=(), **settings):
        paths = []
        for number, content in enumerate(contents):
            if isinstance(content, str | bytes):
                path = tmp_path / f"file{number}.csv"
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            paths.append(path if isinstance(content, str | bytes) else content)
        model = {name: settings.pop(name) for name in settings.keys() & ModelSettings.model_fields}
        files, model = FileSettings(**settings), ModelSettings(**model)
        return read_traffic(paths, files, model, daily=daily, measures=measures_of_feed)

    return read
