"""Checks the examples, links and settings tables of the README and the docs against the code."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from busyhour.settings import Settings
from tests.support.doc_examples import COMMANDS, has_examples, list_pages, run_examples

ROOT = Path(__file__).parents[1]
PAGES = list_pages(ROOT)


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page) > 0


def test_example_with_missing_input_file_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.md"
    page.write_text("```sh\nbusyhour forecast absent.csv --out forecasts.csv\n```\n")
    with pytest.raises(AssertionError, match=r"absent\.csv"):
        run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def iter_defaults(model, prefix=""):
    """Yield the dotted name, after `prefix`, and the value of each leaf setting of `model`."""
    for name, value in model:
        if isinstance(value, BaseModel):
            yield from iter_defaults(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def format_default(value):
    """Return the default `value` as the settings page writes it."""
    if isinstance(value, tuple | dict):
        return ", ".join(value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def test_settings_page_lists_every_setting_with_its_flag_and_default():
    flags = {
        option.name.replace("__", "."): option.opts[0]
        for command in COMMANDS.values()
        for option in command.params
    }
    documented = {}
    for section in (ROOT / "docs" / "settings.md").read_text().split("\n## ")[1:]:
        for name, *cells in re.findall(r"^\| `(.*?)` \|(.*?)\|(.*?)\|", section, re.M):
            documented[f"{section.split()[0]}.{name}"] = tuple(cell.strip(" `") for cell in cells)
    assert documented == {
        name: (flags.get(name, ""), format_default(value))
        for name, value in iter_defaults(Settings.model_construct())
    }
