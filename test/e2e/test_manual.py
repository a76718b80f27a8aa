"""The examples of the README and the guides work, links lead somewhere, and figures are current."""

import os
import re
import subprocess

import pytest

import plots
import publish
import tables
from listings import missing_part
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [page for page in PAGES if page.parent.name == "guides" or page.parent == ROOT]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def links_in(text):
    """Each is a file and a heading, of which either may be empty."""
    return re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", BLOCK.sub("", text))


@pytest.mark.filterwarnings("error::kerf.torch_backend.FallbackWarning")
@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_a_worked_example(page, request, tmp_path, monkeypatch, capfd):
    """Runs the blocks of `sh` and `python` in order. A block of `text` is what the last one
    printed. A block of C or C++ is quoted from the file that is linked last before it."""
    text = page.read_text()
    if "--target cuda" in text:
        request.getfixturevalue("simulator").kerfSimForgetFault()
    if "torch.compile(" in text:
        request.getfixturevalue("own_torch_cache")
    for folder in ("build", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(ROOT / "build/bin"), prepend=os.pathsep)

    variables, compared = {}, 0
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "text":
            assert missing_part(code, capfd.readouterr().out) is None
            compared += 1
        elif language in ("c", "cpp"):
            file, _ = links_in(text[: block.start()])[-1]
            assert missing_part(code, (page.parent / file).read_text()) is None
        elif language == "python":
            capfd.readouterr()
            exec(code, variables)
        else:
            assert language == "sh"
            capfd.readouterr()
            subprocess.run(["/bin/sh", "-ec", code], check=True)
    assert compared > 0


@pytest.mark.parametrize("page", [x for x in PAGES if x.parent != tables.RESULTS], ids=name_of)
def test_links(page):
    for file, heading in links_in(page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), f"it links to {file}"
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w-]", "", t.replace(" ", "-")) for t in titles]


def test_the_tables_have_the_recorded_figures():
    page, readme = publish.PAGE.read_text(), publish.README.read_text()
    assert publish.current_page(page) == page, "run scripts/bench publish"
    assert publish.current_readme(readme) == readme, "run scripts/bench publish"
    stale = re.sub(r"\| large \| 1 \| [\d.]+x", "| large | 1 | 99x", page)
    assert stale != page and publish.current_page(stale) == page


def test_each_plot_on_the_page_can_be_drawn_from_the_results(tmp_path):
    plots.draw_all(tmp_path)
    shown = re.findall(r"\(results/(\w+\.png)\)", publish.PAGE.read_text())
    assert sorted(shown) == sorted(path.name for path in tmp_path.iterdir())


def test_a_table_survives_other_output_within_it():
    printed = "Building\n\n| Model | ms |\n| --- | --- |\n| a | 1 |\nA warning\n\n| b |  |\n"
    assert tables.parse(printed) == [tables.Table(["Model", "ms"], [["a", "1"], ["b", ""]])]
