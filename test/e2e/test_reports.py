"""What Kerf shows: the profile's page and trace, tuning curves, progress and suggestions."""

import json
import os
import pty
import re
import signal
import subprocess
import threading
from contextlib import suppress
from html.parser import HTMLParser

import onnx
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kerf
from precision_support import MLP, draw, runner_that_likes, save, weights
from support import DIGITS, KERF, kerf_command, trial_count, write_model

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"><!-- @SCRIPT@ & \u2028"


class Page(HTMLParser):
    """A page's elements and text, after Chromium has run its script and then `action`."""

    def __init__(self, path, action=""):
        super().__init__()
        self.elements, self.texts = [], []
        copy = path.with_suffix(".acted.html")
        copy.write_text(f"{path.read_text()}<script>{action}</script>")
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        result = subprocess.run(
            ["chromium", *flags, f"--user-data-dir={path.parent}/chromium", "--dump-dom", copy],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "CONSOLE" not in result.stderr
        self.feed(result.stdout)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.elements and self.elements[-1][0] not in ("script", "style"):
            self.texts.append(data)

    def count(self, tag, kind=""):
        return sum(t == tag and kind in a.get("class", "") for t, a in self.elements)


def profile(model, folder, *options):
    result = kerf_command(
        "profile", model, "--time", "20ms", "--json", "--html", folder / "p.html", *options
    )
    return json.loads(result.stdout)["kernels"], folder / "p.html"


def test_the_page_shows_every_kernel_and_names_stay_text(tmp_path):
    model = onnx.load(DIGITS)
    model.graph.node[0].name = HOSTILE
    onnx.save(model, path := tmp_path / "<b>.onnx")
    kerf.tune(path, trials=3)
    kernels, file = profile(path, tmp_path)
    assert not re.search(r"(src|href)=[\"']?(http|//)", file.read_text())
    search = "const box = document.getElementById('search'); box.value = 'ONERROR'; box.oninput()"
    page = Page(file, search)
    assert page.count("div", "row") == page.count("figure") == len(kernels)
    assert page.count("div", "unmatched") == sum(HOSTILE not in k["nodes"] for k in kernels)
    assert page.count("rect", "mark") == sum("offset" in kernel for kernel in kernels) > 0
    assert page.count("polyline") == 2 and page.count("img") == page.count("b") == 0
    assert any(HOSTILE in text for text in page.texts)
    assert not any("NaN" in str(item) for item in page.texts + page.elements)


def test_the_page_plots_time_against_error(tmp_path):
    path, samples = write_model(tmp_path, MLP, weights()), save(tmp_path / "s", draw(MLP, 8))
    for budget in (0.02, 0.1):
        flags = ["--samples", samples, "--max-error", budget]
        runner = runner_that_likes({"int8": 0.3})
        kerf_command("tune", path, *flags, "--trials", 1, "--time", "1h", "--runner", runner)
    page = Page(profile(path, tmp_path, *flags)[1])
    mixes = [text for text in page.texts if re.fullmatch(r"[\d.]+%, [\d.]+ \S+: .*int8.*", text)]
    assert len(mixes) > 2 and page.texts.count("int8") >= 4
    assert any("The budget is 10%. The error was at most" in text for text in page.texts)
    assert not any("NaN" in str(item) for item in page.texts + page.elements)


def test_the_graph_leads_through_loops(tmp_path):
    text = "(float[T,1,4] x) => (float[] y) { h = RNN<hidden_size=3>(x, w, r) y = Softmax(h) }"
    kernels, file = profile(write_model(tmp_path, text, {"w": (1, 3, 4), "r": (1, 3, 3)}), tmp_path)
    [softmax] = [kernel for kernel in kernels if "softmax" in kernel["label"]]
    reached, inputs = list(softmax["reads"]["kernels"]), set()
    for number in reached:
        reached += set(kernels[number]["reads"]["kernels"]) - set(reached)
        inputs.update(kernels[number]["reads"]["inputs"])
    assert inputs == {0} and any("tanh" in kernels[number]["label"] for number in reached)
    assert any("no trials" in text for text in Page(file).texts)


def test_the_trace_has_each_kernel_within_each_run(tmp_path):
    kernels, _ = profile(DIGITS, tmp_path, "--trace", tmp_path / "t.json")
    assert [kernels[0]["layout"], kernels[-1]["layout"]] == ["channels-last", "row-major"]
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    run, *slices = events[: len(kernels) + 1]
    assert [event["name"] for event in slices] == [kernel["label"] for kernel in kernels]
    edges = [run["ts"], *(at for e in slices for at in (e["ts"], e["ts"] + e["dur"]))]
    edges += [run["ts"] + run["dur"], events[len(kernels) + 1]["ts"]]
    assert edges == sorted(set(edges)) and {event["ph"] for event in events} == {"X"}


def test_each_trial_reaches_the_callback_and_tensorboard(tmp_path):
    trials = []
    result = kerf.tune(DIGITS, trials=3, callback=trials.append, tensorboard=tmp_path / "runs")
    assert [trial.number for trial in trials] == list(range(1, result.trials + 1))
    assert all(trial.seconds > 0 and trial.schedule and trial.kernel for trial in trials)
    events = EventAccumulator(str(tmp_path / "runs"), {"tensors": 0}).Reload()
    assert [event.step for event in events.Tensors("model/speed-up")] == [t.number for t in trials]


def test_a_callback_that_raises_stops_tuning_and_loses_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        kerf.tune(DIGITS, db=tmp_path / "t.db", callback=lambda trial: 1 / (4 - trial.number))
    assert trial_count(tmp_path / "t.db") == 4


@pytest.fixture
def slow_model(tmp_path):
    """Hundreds of distinct kernels, which NVRTC takes a minute over."""
    body = " ".join(f"v{n + 1} = MatMul(v{n}, w{n})" for n in range(200))
    weights = {f"w{n}": (n + 8, n + 9) for n in range(200)}
    return write_model(tmp_path, f"(float[64,8] v0) => (float[] v200) {{ {body} }}", weights)


def test_ctrl_c_stops_compiling_in_python(slow_model, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        kerf.compile(slow_model, tmp_path / "m.so", target="cuda", arch="all")
    assert list(tmp_path.iterdir()) == [slow_model]


def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_nothing(slow_model, tmp_path):
    ours, theirs = pty.openpty()
    command = [KERF, "compile", slow_model, "-o", tmp_path / "m.so", "--target", "cuda"]
    with subprocess.Popen(command, stderr=theirs) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        while not re.search(rb"\r\x1b\[K\[[#.]+\] +\d+%, \d+ s left", shown):
            shown += terminal.read(4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # It ends when the other side closes.
            while more := terminal.read(4096):
                shown += more
    assert process.returncode == 1 and b"interrupted" in shown
    assert list(tmp_path.iterdir()) == [slow_model]


def test_a_log_gets_plain_lines():
    lines = kerf_command("tune", DIGITS, "--trials", 2).stderr.split("\n")[:-1]
    assert lines and all(re.fullmatch(r"\d+%, \d+ s left: [ -~]+", line) for line in lines)


@pytest.mark.parametrize(
    "command",
    ["", "compile", "tune", "run", "bench", "verify", "profile", "inspect", "db"]
    + [f"db {action}" for action in ("list", "show", "merge", "export", "import", "prune")],
)
def test_help_has_an_example(command):
    assert f"Example: kerf {command}" in kerf_command(*command.split(), "--help").stdout


@pytest.mark.parametrize(
    "arguments, status, meant",
    [
        (["compil", DIGITS], 2, "compile"),
        (["db", "lsit"], 2, "list"),
        (["compile", DIGITS, "--ouptut", "m.so"], 2, "--output"),
        (["bench", DIGITS, "--thread=2"], 2, "--threads"),
        (["bench", DIGITS, "--dim", "bacth=1"], 1, "batch"),
        (["bench", DIGITS, "--input-layout", "Image=nhwc"], 1, "images"),
        (["run", DIGITS, "--input", f"imgaes={DIGITS.with_name('images.npy')}"], 1, "images"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(arguments, status, meant):
    assert f"did you mean '{meant}'?" in kerf_command(*arguments, status=status).stderr


def test_a_mistyped_option_in_python():
    with pytest.raises(kerf.Error, match="did you mean 'dims'"):
        kerf.compile(DIGITS, dim={"batch": 1})
