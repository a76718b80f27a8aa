"""Writes the tables of operators in docs/operators.md. The tests fail while they are stale.

PYTHONPATH=build/python python test/e2e/operator_table.py
"""

import itertools
import re
from pathlib import Path

import onnx

import opinfo
from kerf._native import operators, torch_operators

PAGE = Path(__file__).parents[2] / "docs/operators.md"
MICROSOFT = "com.microsoft."


def listed(names):
    return " ".join(f"`{name}`" for name in names)


def aten_table():
    names = {name.removeprefix("aten.").removesuffix(".default") for name in torch_operators()}
    groups = {}
    for name in sorted(names, key=lambda name: (name.lstrip("_"), name)):
        is_aten = name not in torch_operators()
        groups.setdefault(name.lstrip("_")[0].upper() if is_aten else "Other", []).append(name)
    rows = [
        f"| {key} | {listed(groups[key])} |"
        for key in sorted(groups, key=lambda key: (len(key), key))
    ]
    return "\n".join(["| | Taken as it is |", "| --- | --- |", *rows]) + "\n"


def fallback_table():
    groups = itertools.groupby(opinfo.listed_fallbacks().items(), lambda pair: pair[1])
    rows = [f"| {reason} | {listed(name for name, _ in group)} |" for reason, group in groups]
    return "\n".join(["| Reason | OpInfo entries |", "| --- | --- |", *rows]) + "\n"


def markdown():
    known = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    known |= {name for name in operators() if not name.startswith(MICROSOFT)}
    rows = ["| | Supported | Not supported |", "| --- | --- | --- |"]
    for letter, group in itertools.groupby(sorted(known), lambda name: name[0]):
        names = list(group)
        having, lacking = ([n for n in names if (n in operators()) == x] for x in (True, False))
        rows.append(f"| {letter} | {listed(having)} | {listed(lacking)} |")
    others = (name.removeprefix(MICROSOFT) for name in sorted(set(operators()) - known))
    rows.append(f"| `com.microsoft` | {listed(others)} | All others |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    page = PAGE.read_text()
    for table in (markdown(), aten_table(), fallback_table()):
        header = re.escape(table.partition("\n")[0])
        page = re.sub(header + r"\n(\|.*\n)*", table, page)
    PAGE.write_text(page)
