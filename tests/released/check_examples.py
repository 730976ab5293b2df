"""Runs the examples in each release's README and docs on this version. Run by `make upgrade`."""

from contextlib import chdir

import pytest

from tests.support.doc_examples import has_examples, list_pages, run_examples
from tests.support.releases import RELEASE_COMMITS, extract_release

PAGES = {
    f"{version}-{page.name}": page
    for version in RELEASE_COMMITS
    for page in list_pages(extract_release(version))
    if has_examples(page)
}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_released_examples_run(page, tmp_path):
    with chdir(tmp_path):
        assert run_examples(page) > 0
