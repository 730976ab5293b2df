"""Checks the declared dependencies, and the direction of imports between tests and benchmarks."""

import re
import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_every_dependency_has_a_lower_bound():
    """`make lowest` installs these bounds."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declarations = chain(project["dependencies"], *project["optional-dependencies"].values())
    operators = {
        requirement.name: {specifier.operator for specifier in requirement.specifier}
        for requirement in map(Requirement, declarations)
    }
    assert [name for name in operators if ">=" not in operators[name]] == []
    assert "<" in operators["numba"] & operators["llvmlite"]


def test_no_test_imports_benchmarks():
    pattern = re.compile(r"^\s*(from|import) benchmarks\b", re.M)
    assert [path for path in ROOT.glob("tests/**/*.py") if pattern.search(path.read_text())] == []
