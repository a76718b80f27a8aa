"""Draws the plots of docs/performance.md from the tables in docs/results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tables import Table, recorded

WIDTH_INCHES, ROW_INCHES, MARGIN_INCHES = 8, 0.22, 1.0
# From fine to coarse. An axis takes the first that gives it few enough ticks.
TICKS = [
    [n / 20 for n in range(10, 41)],
    [0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 5, 6],
    [0.5, 1, 2, 4, 8, 16],
]
MAX_TICKS = 10


@dataclass
class Group:
    """Rows that belong together, with a ratio in each series for each row."""

    title: str
    rows: Sequence[str]
    series: Mapping[str, Sequence[float]]


def group_of(table: Table, title: str, columns: Sequence[str]) -> Group:
    rows = [row[0] for row in table.rows]
    return Group(title, rows, {name: table.numbers(name) for name in columns})


def ratios(groups: Sequence[Group], axis_title: str) -> Any:
    """A panel for each group and a dot for each ratio, on one logarithmic axis with a line at 1."""
    heights = [len(group.rows) + 1 for group in groups]
    size = WIDTH_INCHES, ROW_INCHES * (sum(heights) + len(groups)) + MARGIN_INCHES
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, group in zip(panels, groups, strict=True):
        for (name, values), marker in zip(group.series.items(), cycle("os^")):
            axes.plot(values, range(len(values)), marker, label=name, fillstyle="none", mew=1.5)
        axes.axvline(1, color="black", linewidth=1)
        axes.set_yticks(range(len(group.rows)), group.rows)
        axes.set(xscale="log", ylim=(len(group.rows) - 0.3, -0.7))
        axes.set_title(group.title, loc="left", fontsize="medium", fontweight="bold")
        axes.grid(color="0.9")
    low, high = axes.get_xlim()
    scales = [
        [tick for tick in scale if low <= tick <= high] for scale in TICKS if high < scale[-1]
    ]
    ticks = next((each for each in scales if len(each) <= MAX_TICKS), TICKS[-1])
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set(xlabel=axis_title, xlim=(low, high))
    axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


def race() -> Any:
    groups = []
    for table in recorded("race", "Threads", "Speed-up"):
        models = list(dict.fromkeys(row[0] for row in table.rows))
        series = {
            title: [table.starting_with(model, threads).numbers("Speed-up")[0] for model in models]
            for threads, title in (("1", "1 thread"), ("2", "2 threads"))
        }
        groups.append(Group(table.header[0], models, series))
    return ratios(groups, "Kerf's speed-up over the faster of ONNX Runtime and OpenVINO")


def tuning() -> Any:
    columns = "Baseline / untuned", "Baseline / tuned"
    groups = [group_of(table, table.header[0], columns) for table in recorded("tuning", *columns)]
    return ratios(groups, "Speed-up over the baseline")


def operators() -> Any:
    columns = "Geometric mean", "Least"
    [table] = recorded("operators", "Family", "Cases", *columns)
    group = group_of(table, "Family (cases)", columns)
    group.rows = [f"{family} ({count})" for family, count, *_ in table.rows]
    return ratios([group], "Kerf's speed-up over ONNX Runtime")


def from_pytorch(columns: Sequence[str], axis_title: str) -> Any:
    [table] = recorded("from_pytorch", "Threads", *columns)
    groups = [
        group_of(Table(table.header, [r for r in table.rows if r[1] == threads]), title, columns)
        for threads, title in (("1", "1 thread"), ("2", "2 threads"))
    ]
    return ratios(groups, axis_title)


def precision() -> Any:
    """A panel for each model, and the legend in place of one more."""
    tables, columns = recorded("precision", "ms", "Error, %"), 3
    rows = len(tables) // columns + 1
    figure = Figure((9.5, 2.9 * rows), layout="constrained")
    panels = figure.subplots(rows, columns).flatten()
    for axes, table in zip(panels, tables, strict=False):
        places = zip(table.numbers("Error, %"), table.numbers("ms"), strict=True)
        points = dict(zip(table.column(table.header[0]), places, strict=True))
        ours = sorted(points.pop(name) for name in list(points) if name.startswith("Kerf"))
        axes.plot(*zip(*ours, strict=True), "o-", color="black", label="Kerf")
        for name, place in points.items():
            axes.plot(*place, "s" if name.startswith("ONNX") else "^", label=name)
        axes.set_xscale("symlog", linthresh=0.01, linscale=1)
        axes.set_xticks([0, 0.01, 0.1, 1, 10, 100], ["0", "0.01", "0.1", "1", "10", "100"])
        axes.set(title=table.header[0], xlabel="Largest error, %", ylabel="ms", xlim=(-0.003, 1e3))
        axes.set_ylim(0, 1.1 * max(table.numbers("ms")))
    for spare in panels[len(tables) :]:
        spare.axis("off")
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center")
    return figure


def draw_all(folder: Path) -> None:
    figures = {
        "race": race(),
        "precision": precision(),
        "tuning": tuning(),
        "operators": operators(),
        "from_pytorch": from_pytorch(
            ["eager / default", "Inductor / default", "Inductor, frozen / frozen"],
            "PyTorch's time over that of torch.compile with Kerf",
        ),
        "ways_in": from_pytorch(
            ["frozen / ONNX", "unguarded / ONNX", "module / ONNX"],
            "Time over that of Kerf's library for the ONNX file (less is better)",
        ),
    }
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=100)
