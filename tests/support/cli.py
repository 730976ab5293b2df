"""Runs the command line in the test's process, so that kernels load only once."""

import io
from contextlib import redirect_stderr
from unittest.mock import patch

import pytest

from busyhour.cli import main


def run_cli(*arguments, exits=0):
    """Run `busyhour` with `arguments`, assert that its exit code is `exits`, and return stderr."""
    stderr = io.StringIO()
    argv = patch("sys.argv", ["busyhour", *map(str, arguments)])
    with argv, redirect_stderr(stderr), pytest.raises(SystemExit) as exit_info:
        main()
    assert exit_info.value.code == exits, stderr.getvalue()
    return stderr.getvalue()
