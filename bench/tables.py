"""Reads and writes the Markdown tables that the benchmarks print."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "docs/results"


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]

    def column(self, name: str) -> list[str]:
        return [row[self.header.index(name)] for row in self.rows]

    def numbers(self, name: str) -> list[float]:
        return [float(cell.rstrip("x")) for cell in self.column(name)]

    def select(self, names: Sequence[str]) -> "Table":
        return Table(list(names), [list(row) for row in zip(*map(self.column, names), strict=True)])

    def starting_with(self, *cells: str) -> "Table":
        return Table(self.header, [row for row in self.rows if tuple(row[: len(cells)]) == cells])

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def parse(text: str) -> list[Table]:
    """Other lines are ignored, even within a table, as the rivals' tools print as they work."""
    lines = [line for line in text.splitlines() if line.startswith("|") and line.endswith("|")]
    rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]
    tables: list[Table] = []
    for row, following in zip(rows, [*rows[1:], []], strict=False):
        if set(following) == {"---"}:
            tables.append(Table(row, []))
        elif tables and set(row) != {"---"}:
            tables[-1].rows.append(row)
    return tables


def recorded(name: str, *columns: str) -> list[Table]:
    """The tables of docs/results/NAME.md that have all of `columns`. There is at least one."""
    tables = parse((RESULTS / f"{name}.md").read_text())
    if found := [table for table in tables if set(columns) <= set(table.header)]:
        return found
    raise LookupError(f"docs/results/{name}.md has no table with the columns {list(columns)}")
