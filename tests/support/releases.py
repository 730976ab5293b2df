"""Earlier releases, extracted from the git history and run in subprocesses."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
RELEASE_COMMITS = {"0.1.0": "c00a3cc", "0.2.0": "396df3c"}


def extract_release(version):
    """Return the directory in build/ that holds the source of `version`, extracting it once."""
    commit = RELEASE_COMMITS[version]
    directory = ROOT / "build" / "releases" / commit
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        # Renamed last, so that an interrupted run leaves no partial source tree.
        with TemporaryDirectory(dir=directory.parent) as staging:
            archive, source = Path(staging, "source.tar"), Path(staging, "source")
            subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=True)
            shutil.unpack_archive(archive, source)
            source.rename(directory)
    return directory


def run_in_release(version, *arguments):
    """Run Python with `arguments` on the source of `version`, and return its standard output.

    Each release caches its own kernels and bytecode, so it compiles once and never loads this
    version's.
    """
    directory = extract_release(version)
    environment = os.environ | {
        "PYTHONPATH": str(directory),
        "NUMBA_CACHE_DIR": str(directory / ".kernels"),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)
