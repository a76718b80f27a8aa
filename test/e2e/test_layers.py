"""Folders depend on each other only as docs/architecture.md says."""

import re

import pytest

from support import ROOT

MAY_INCLUDE = {
    "runtime": "",
    "ir": "",
    "frontend": "ir",
    "passes": "ir",
    "codegen": "ir runtime",
    "autotune": "ir runtime codegen",
    "driver": "ir runtime codegen autotune frontend passes",
    "python": "ir runtime codegen driver",
}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes(folder):
    sources = [
        path for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".cpp", ".h", ".td")
    ]
    included = {
        name for path in sources for name in re.findall(r'include "(\w+)/', path.read_text())
    }
    assert folder in included
    assert included & MAY_INCLUDE.keys() <= {folder, *MAY_INCLUDE[folder].split()}
