"""Writes the table of operators in docs/operators.md. The tests fail while it is stale.

PYTHONPATH=build/python python test/e2e/operator_table.py
"""

import itertools
import re
from pathlib import Path

import onnx

from kerf._native import operators

PAGE = Path(__file__).parents[2] / "docs/operators.md"


def markdown():
    def listed(names):
        return " ".join(f"`{name}`" for name in names)

    known = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    rows = ["| | Supported | Not supported |", "| --- | --- | --- |"]
    for letter, group in itertools.groupby(sorted(known | set(operators())), lambda name: name[0]):
        names = list(group)
        having, lacking = ([n for n in names if (n in operators()) == x] for x in (True, False))
        rows.append(f"| {letter} | {listed(having)} | {listed(lacking)} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"\| \| Supported .*\n(\|.*\n)*", markdown(), PAGE.read_text()))
