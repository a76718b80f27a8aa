"""Folders depend on each other only as docs/architecture.md says."""

import re

import pytest

from support import ROOT

MAY_INCLUDE = {
    "support": "",
    "runtime": "",
    "runner": "runtime",
    "symbolic": "support",
    "target": "support runtime",
    "ir": "support symbolic runtime",
    "frontend": "support symbolic ir runtime",
    "passes": "support symbolic ir",
    "codegen": "support symbolic target ir runtime",
    "autotune": "support symbolic target ir runtime runner codegen passes",
    "driver": "support symbolic target ir runtime runner codegen autotune frontend passes",
    "tools": "support symbolic target ir runtime codegen autotune frontend passes driver",
    "python": "support symbolic target ir runtime codegen frontend driver tools",
}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_includes(folder):
    sources = [
        path for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".cpp", ".h", ".td")
    ]
    included = {
        name for path in sources for name in re.findall(r'include "(\w+)/', path.read_text())
    }
    assert included
    assert included & MAY_INCLUDE.keys() <= {folder, *MAY_INCLUDE[folder].split()}
