"""The "Before" and "After" of each entry in passes/Passes.td are what its lit test gives."""

import re
import shlex
import subprocess

import pytest

from listings import missing_part
from support import ROOT

ENTRIES = dict(
    re.findall(
        r'^def \w+ : \w+<"([\w-]+)">(.*?)^}', (ROOT / "passes/Passes.td").read_text(), re.M | re.S
    )
)
OPTIMIZER = ROOT / "build/bin/kerf-opt"


def printed_function(name, file, flags):
    """`file` may have cases that are meant to fail, so the exit status says nothing."""
    result = subprocess.run([OPTIMIZER, file, *flags], capture_output=True, text=True)
    found = re.search(rf"^  func.func @{name}\(.*?^  }}", result.stdout, re.M | re.S)
    assert found, f"{file.name} gives no @{name}\n{result.stderr}"
    return found[0]


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_shows_its_lit_case(name):
    example = re.search(r"Before, in @(\w+):\n(.*)    After:\n(.*?)  }\];", ENTRIES[name], re.S)
    assert example, "the entry has no before and after"
    case, before, after = example.groups()
    file = ROOT / f"test/lit/passes/{name}.mlir"
    flags = shlex.split(re.search(r"RUN: kerf-opt %s (.*?) \|", file.read_text())[1])
    others = [flag for flag in flags if flag.partition("=")[0] != f"--{name}"]
    given, rewritten = (printed_function(case, file, each) for each in (others, flags))
    assert missing_part(before, given) is None
    assert missing_part(after, rewritten) is None
    assert missing_part(after, given) is not None, "the example shows no change"


def test_each_pass_has_an_entry_that_was_found():
    sources = "".join(path.read_text() for path in (ROOT / "passes").rglob("*.cpp"))
    assert len(ENTRIES) == sources.count("#define GEN_PASS_DEF_")
