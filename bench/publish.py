"""Carries the figures of docs/results to docs/performance.md, the README and the plots.

A table on the page gets its rows from the file of results that is linked last before it. Its
header says which columns it takes. Figures in sentences are left as they are.
"""

import re
from pathlib import Path

import plots
from tables import RESULTS, Table, parse, recorded

PAGE = RESULTS.with_name("performance.md")
README = Path(__file__).parents[1] / "README.md"
TABLE = re.compile(r"^(?:\|.*\n)+", re.MULTILINE)


def headline() -> Table:
    """All are on 2 threads."""

    def cell(name: str, column: str, title: str, *row: str) -> str:
        [found] = recorded(name, title, column)[0].starting_with(*row).column(column)
        return found

    def mean_of(group: str) -> str:
        return cell("race", "Geometric mean", "Set", group, "2")

    runtimes = "The faster of ONNX Runtime and OpenVINO"
    rows = [
        ["Five large models, such as ResNet-50 and BERT", runtimes, mean_of("large")],
        ["Ten other families, such as MobileNet and ViT", runtimes, mean_of("families")],
        ["Eleven small models", runtimes, mean_of("small")],
        [
            "Five models, tuned with an error budget of 1%",
            "Kerf's own tuned f32",
            cell("precision", "Speed-up", "Model", "Geometric mean"),
        ],
        [
            "Decoding with SmolLM2-135M at 4 bits",
            "The faster of ONNX Runtime and llama.cpp",
            cell("decoders", "Lead", "Model", "smollm2", "256", "steps"),
        ],
        [
            "A step of training, over seven networks",
            "The faster of eager PyTorch and Inductor",
            cell("training", "Lead", "A step in f32, ms", "Geometric mean"),
        ],
    ]
    return Table(["Work", "Compared with", "Kerf's speed-up"], rows)


def current_page(text: str) -> str:
    def refreshed(match: re.Match[str]) -> str:
        [old] = parse(match[0])
        *_, name = re.findall(r"\(results/(\w+)\.md\)", text[: match.start()])
        return recorded(name, *old.header)[0].select(old.header).markdown()

    return TABLE.sub(refreshed, text)


def current_readme(text: str) -> str:
    new = headline()
    return TABLE.sub(
        lambda m: new.markdown() if parse(m[0])[0].header == new.header else m[0], text
    )


if __name__ == "__main__":
    PAGE.write_text(current_page(PAGE.read_text()))
    README.write_text(current_readme(README.read_text()))
    plots.draw_all(RESULTS)
