import subprocess
import sys

import pytest

from busyhour.settings import load_settings
from busyhour.stream.errors import InputError


def test_flags_override_variables_and_variables_override_the_file(tmp_path, monkeypatch):
    config = tmp_path / "busyhour.toml"
    config.write_text("[model]\nhorizon = 1\nlevel = 50\nrollup = 'max'\n", "utf-8-sig")
    monkeypatch.setenv("BUSYHOUR_MODEL__HORIZON", "2")
    monkeypatch.setenv("BUSYHOUR_MODEL__LEVEL", "60")
    monkeypatch.setenv("BUSYHOUR_FILES__ID_COLUMN", "cell")
    settings = load_settings(config, model={"horizon": 3})
    assert (settings.model.horizon, settings.model.level, settings.model.rollup) == (3, 60, "max")
    assert settings.files.id_column == ("cell",)


def test_events_are_read_in_the_date_order_that_is_set(tmp_path):
    (path := tmp_path / "events.csv").write_text("name,start\nFair,01/02/2024\n")
    settings = load_settings(model={"events": path}, files={"date_order": "dmy"})
    assert settings.model.events[0].start.month == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[model]\nhorizn = 'hunter2'", "model.horizn: no such setting"),
        ("[model]\nhorizon = 'hunter2'", "model.horizon: .*integer"),
        ("[model]\nlevel = 0.8", "model.level: .*percentage"),
        ("[modle]\nhorizon = 'hunter2'", "modle: no such setting"),
        ("[model\nhorizon = 'hunter2'", "cannot read the settings"),
    ],
)
def test_bad_setting_is_named_and_its_value_is_not(tmp_path, text, cause):
    (tmp_path / "busyhour.toml").write_text(text)
    with pytest.raises(InputError, match=cause) as error:
        load_settings(tmp_path / "busyhour.toml")
    assert "hunter2" not in str(error.value)


def test_help_imports_no_slow_module():
    command = [sys.executable, "-X", "importtime", "-m", "busyhour", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "polars", "numba", "pydantic", "rich", "kafka", "sklearn"}
