// Draws the page of `kerf profile --html`. Names come from the model, so they
// only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const profile = JSON.parse(byId("profile").textContent);
const kernels = profile.kernels;
const ROW = 22; // As in the style sheet.

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const short = (number) => String(Number(number.toPrecision(3)));
const time = (ms) => (ms < 1 ? `${short(ms * 1e3)} µs` : `${short(ms)} ms`);
const size = (bytes) => (bytes < 1e6 ? `${short(bytes / 1e3)} kB` : `${short(bytes / 1e6)} MB`);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const type = (tensor) => `${tensor.dtype}[${tensor.shape.join(", ")}]`;

/** Appends an element. Within a drawing, it is an SVG one. */
function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const child = parent.appendChild(document.createElementNS(space, tag));
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return child;
}

// What the drawings share.

const kinds = new Map();
kernels.forEach((kernel, number) => {
  // Convs are told apart by their windows, and pools by their combiners. A library of the first
  // release has no `kind`.
  const kind = kernel.label.match(/conv [\dx]+|\w+ pool/)?.[0] ?? kernel.kind ?? "other";
  if (!kinds.has(kind)) kinds.set(kind, []);
  kinds.get(kind).push(kernel);
  Object.assign(kernel, { number, marks: [], readers: [] });
});
for (const kernel of kernels) for (const n of kernel.reads.kernels) kernels[n].readers.push(kernel.number);
const timeOf = (group) => sum(group.map((kernel) => kernel.median_ms));
const ranked = [...kinds].sort((a, b) => timeOf(b[1]) - timeOf(a[1]));
const COLOURS = ["#1971c2", "#2f9e44", "#9c36b5", "#f08c00", "#0c8599", "#c2255c", "#868e96"];
ranked.forEach(([, group], rank) => {
  for (const kernel of group) kernel.colour = COLOURS[Math.min(rank, COLOURS.length - 1)];
});

function addMark(svg, kernel, tag, attributes) {
  const mark = add(svg, tag, { class: "mark", fill: kernel.colour, ...attributes });
  add(mark, "title", {}, `${kernel.number}: ${kernel.label}, ${time(kernel.median_ms)}`);
  mark.onclick = () => choose(kernel);
  kernel.marks.push(mark);
}

function addBar(parent, share, colour) {
  add(parent, "div", { class: "bar", style: `width: ${100 * (share || 0)}%; background: ${colour}` });
}

/** An axis is {from, to, title, isLog}. Returns the drawing and the two scales. */
function addPlot(parent, across, up, width = 400, height = 250) {
  const svg = add(parent, "svg", { viewBox: `0 0 ${width} ${height}` });
  const [left, right, top, bottom] = [48, width - 14, 8, height - 34];
  const scale = ({ from, to, isLog }, begin, end) => {
    const f = isLog ? Math.log : (value) => value;
    return (value) => begin + ((end - begin) * (f(value) - f(from))) / (f(to) - f(from) || 1);
  };
  const ticks = ({ from, to, isLog }) => {
    const power = (value) => 10 ** Math.floor(Math.log10(value));
    const rough = (to - from) / 5 || 1;
    const step = [1, 2, 5, 10].map((n) => n * power(rough)).find((n) => n >= rough);
    const found = [];
    for (let at = isLog ? power(from) : 0; at <= to; at = isLog ? at * 10 : at + step)
      if (at >= from) found.push(at);
    return found;
  };
  const [x, y] = [scale(across, left, right), scale(up, bottom, top)];
  for (const at of ticks(across)) {
    add(svg, "path", { class: "grid", d: `M${x(at)} ${top}V${bottom}` });
    add(svg, "text", { x: x(at), y: bottom + 14, "text-anchor": "middle" }, short(at));
  }
  for (const at of ticks(up)) {
    add(svg, "path", { class: "grid", d: `M${left} ${y(at)}H${right}` });
    add(svg, "text", { x: left - 4, y: y(at) + 4, "text-anchor": "end" }, short(at));
  }
  add(svg, "text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, across.title);
  const turned = `translate(11 ${(top + bottom) / 2}) rotate(-90)`;
  add(svg, "text", { transform: turned, "text-anchor": "middle" }, up.title);
  return [svg, x, y];
}

// The sections.

function drawSummary() {
  const { target, memory } = profile;
  const device = target.kind === "cuda" ? "CUDA" : `${target.cpu}, ${profile.threads} threads`;
  document.title = byId("title").textContent = `${profile.model}: ${time(profile.total_ms)}`;
  byId("summary").textContent =
    `${kernels.length} kernels on ${device}, in ${target.precision}. ` +
    `${size(memory.weight_bytes)} of weights and ${size(memory.arena_bytes)} of arena. ` +
    `Inputs: ${profile.inputs.map((input) => `${input.name} ${type(input)}`).join("; ") || "none"}.`;
  for (const [kind, group] of ranked.slice(0, 12)) {
    const row = add(byId("kinds"), "tr");
    add(row, "td", {}, kind);
    for (const text of [`×${group.length}`, time(timeOf(group)), percent(timeOf(group) / profile.total_ms)])
      add(row, "td", { class: "number" }, text);
    addBar(add(row, "td", { width: "100%" }), timeOf(group) / timeOf(ranked[0][1]), group[0].colour);
  }
}

function drawRoofline() {
  const section = byId("roofline"), roof = profile.roofline;
  const shown = kernels.filter((kernel) => kernel.gflop_per_s > 0);
  if (!shown.length) return add(section, "p", {}, "It needs matmuls or convs, run at their typical sizes.");
  const intensity = (kernel) => kernel.flops / kernel.bytes;
  const rate = (kernel) => (kernel.gflop_per_s * kernel.issued_flops) / kernel.flops;
  const issued = (kernel) => (intensity(kernel) * kernel.issued_flops) / kernel.flops;
  const [xs, ys] = [shown.map(issued), [...shown.map(rate), ...(roof ? [roof.gflop_per_s] : [])]];
  const across = { from: Math.min(least(xs), 1) / 2, to: most(xs) * 2, isLog: true, title: "FLOPs issued for each byte" };
  const up = { from: least(ys) / 3, to: most(ys) * 1.5, isLog: true, title: "GFLOP/s issued" };
  const [svg, x, y] = addPlot(section, across, up);
  for (const [bandwidth, dashes] of roof ? [[roof.weight_gb_per_s, ""], [roof.arena_gb_per_s, "4 3"]] : []) {
    const within = (at) => Math.min(Math.max(at, across.from), across.to);
    const corners = [up.from / bandwidth, roof.gflop_per_s / bandwidth, across.to].map(within);
    const points = corners.map((at) => `${x(at)},${y(Math.min(at * bandwidth, roof.gflop_per_s))}`);
    add(svg, "polyline", { points: points.join(" "), fill: "none", stroke: "currentColor", "stroke-dasharray": dashes });
  }
  for (const kernel of shown) {
    const r = 2.5 + 14 * Math.sqrt(kernel.median_ms / profile.total_ms);
    addMark(svg, kernel, "circle", { cx: x(issued(kernel)), cy: y(rate(kernel)), r });
  }
  if (roof)
    add(section, "p", {}, `The roof is ${short(roof.gflop_per_s)} GFLOP/s. Weights stream at ` +
      `${short(roof.weight_gb_per_s)} GB/s, and other tensors at ${short(roof.arena_gb_per_s)} (dashed).`);
}

function drawArena() {
  const section = byId("arena");
  const placed = kernels.filter((kernel) => "offset" in kernel);
  if (!placed.length) return add(section, "p", {}, "No kernel's result is in the arena.");
  const starts = [0];
  for (const kernel of kernels) starts.push(starts.at(-1) + kernel.median_ms);
  const up = { from: 0, to: most(placed.map((k) => k.offset + k.result_bytes)) / 1e6, title: "Offset, MB" };
  const [svg, x, y] = addPlot(section, { from: 0, to: starts.at(-1), title: "Time, ms" }, up);
  for (const kernel of placed) {
    const [begin, end] = [x(starts[kernel.number]), x(starts[most([kernel.number, ...kernel.readers]) + 1])];
    const [low, high] = [y(kernel.offset / 1e6), y((kernel.offset + kernel.result_bytes) / 1e6)];
    addMark(svg, kernel, "rect", { x: begin, y: high, width: Math.max(end - begin - 0.5, 0.5), height: Math.max(low - high - 0.5, 0.5) });
  }
  add(section, "p", {}, "Each box is a result at typical sizes, from its kernel to its last reader.");
}

/** Each budget's mixes are timed against its own run's f32, which is the one that has no error. */
function drawFrontier(budget) {
  const points = profile.mixes.flatMap((trials) => {
    const exact = trials.find((trial) => !trial.error_ppb && trial.ns);
    const measured = exact ? trials.filter((trial) => trial.error_ppb && trial.ns) : [];
    return measured.map((trial) => ({ ...trial, error: trial.error_ppb / 1e7, ratio: trial.ns / exact.ns }));
  });
  if (!points.length) return add(byId("frontier"), "p", {}, "The database has no mixes of this model.");
  const limit = 100 * budget.max_error, errors = [limit, ...points.map((point) => point.error)];
  const across = { from: least(errors) / 2, to: most(errors) * 2, isLog: true, title: "Largest error, %" };
  const up = { from: 0, to: most([1, ...points.map((point) => point.ratio)]) * 1.05, title: "Time, over that of f32" };
  const [svg, x, y] = addPlot(byId("frontier"), across, up);
  add(svg, "path", { d: `M${x(limit)} ${y(up.from)}V${y(up.to)}`, stroke: "currentColor", "stroke-dasharray": "4 3" });
  for (const point of points) {
    const colour = point.schedule === budget.mix ? "var(--accent)" : COLOURS[0];
    const look = point.error_bound_ppb ? { r: 5, fill: colour } : { r: 3, fill: "none", stroke: colour };
    const dot = add(svg, "circle", { cx: x(point.error), cy: y(point.ratio), ...look });
    add(dot, "title", {}, `${short(point.error)}%, ${time(point.ns / 1e6)}: ${point.schedule}`);
  }
  add(byId("frontier"), "p", {}, "Each point is a mix of formats, and the dashes are the budget. A full one was " +
    "compiled and timed, and this library's is orange. The time of a hollow one is the sum of its products' times.");
}

function drawPrecision() {
  const budget = profile.budget;
  if (!budget) return;
  byId("precision").hidden = false;
  byId("budget").textContent = `The budget is ${short(100 * budget.max_error)}%. ` + (budget.error
    ? `The error was at most ${short(100 * budget.error)}% on ${budget.held_out_samples} held-out samples.`
    : "All of this library is f32.");
  drawFrontier(budget);
  const products = kernels.filter((kernel) => kernel.flops > 0);
  for (const format of new Set(products.map((kernel) => kernel.format ?? "f32"))) {
    const group = products.filter((kernel) => (kernel.format ?? "f32") === format);
    const row = add(byId("formats"), "tr");
    for (const text of [format, time(timeOf(group))]) add(row, "td", {}, text);
    const cell = add(row, "td", { style: "white-space: normal" }, "kernels");
    for (const kernel of group) add(cell, "a", { href: "#explorer" }, ` ${kernel.number}`).onclick = () => choose(kernel);
  }
}

/** Each result has a lane until its last reader, as a branch has in a graph of commits. */
function drawGraph() {
  const MAX_LANES = 16, WIDTH = 9, svg = byId("edges"), busyUntil = [];
  for (const kernel of kernels) {
    let lane = busyUntil.findIndex((last) => last <= kernel.number);
    if (lane < 0) lane = Math.min(busyUntil.length, MAX_LANES);
    busyUntil[lane] = most([busyUntil[lane] ?? 0, kernel.number, ...kernel.readers]);
    [kernel.x, kernel.y] = [WIDTH * (lane + 1), ROW * (kernel.number + 0.5)];
  }
  svg.setAttribute("width", WIDTH * (busyUntil.length + 1));
  svg.setAttribute("height", ROW * kernels.length);
  for (const to of kernels)
    for (const from of to.reads.kernels.map((number) => kernels[number])) {
      const edge = add(svg, "path", { d: `M${from.x} ${from.y}V${to.y - ROW / 2}L${to.x} ${to.y}` });
      from.marks.push(edge);
      to.marks.push(edge);
    }
  const longest = most(kernels.map((kernel) => kernel.median_ms));
  for (const kernel of kernels) {
    addMark(svg, kernel, "circle", { cx: kernel.x, cy: kernel.y, r: 4 });
    const row = (kernel.row = add(byId("rows"), "div", { class: "row" }));
    add(row, "span", { class: "number" }, kernel.number);
    add(row, "span", {}, kernel.label);
    add(row, "span", {}, type(kernel));
    add(row, "span", {}, kernel.layout === "channels-last" ? "nhwc" : "");
    add(row, "span", { class: "format" }, kernel.format ?? "");
    add(row, "span", { class: "number" }, kernel.median_ms ? time(kernel.median_ms) : "not run");
    addBar(add(row, "div"), kernel.median_ms / longest, kernel.colour);
    row.onclick = () => choose(kernel);
    kernel.marks.push(row);
  }
}

function addCurve(parent, trials) {
  const timed = trials.filter((trial) => trial.ns > 0), first = timed[0].ns;
  const up = { from: Math.min(0.8, least(timed.map((t) => t.ns / first))), to: 1.5, title: "Over the default" };
  const [svg, x, y] = addPlot(parent, { from: 0, to: Math.max(trials.length - 1, 5), title: "Trial" }, up, 300, 150);
  let best = 1, line = `M${x(0)} ${y(1)}`;
  trials.forEach((trial, number) => {
    const ratio = trial.ns ? trial.ns / first : Infinity;
    const dot = add(svg, "circle", { cx: x(number), cy: y(Math.min(ratio, up.to)), r: 2.5, fill: trial.ns ? "#868e96" : "red" });
    add(dot, "title", {}, `${trial.schedule}: ${trial.failure || time(trial.ns / 1e6)}`);
    line += `H${x(number)}V${y((best = Math.min(best, ratio)))}`;
  });
  add(svg, "path", { d: line, fill: "none", stroke: COLOURS[0], "stroke-width": 2 });
}

function drawTuning() {
  const MAX_CURVES = 24, users = new Map();
  for (const kernel of kernels.filter((k) => k.record in profile.records))
    users.set(kernel.record, [...(users.get(kernel.record) ?? []), kernel]);
  byId("tuning").textContent = users.size
    ? "The trials of the kernels that take longest. The line is the least time so far, and red marks a failure."
    : "The database has no trials of these kernels. `kerf tune` makes some.";
  for (const group of [...users.values()].sort((a, b) => timeOf(b) - timeOf(a)).slice(0, MAX_CURVES)) {
    const figure = add(byId("curves"), "figure");
    add(figure, "figcaption", {}, `${group[0].number}: ${group[0].label} ${type(group[0])}`);
    addCurve(figure, profile.records[group[0].record]);
    figure.onclick = () => choose(group[0]);
  }
}

// Choosing a kernel.

let chosen = null;

function choose(kernel) {
  for (const mark of chosen?.marks ?? []) mark.classList.remove("chosen");
  for (const mark of (chosen = kernel).marks) mark.classList.add("chosen");
  const graph = byId("graph"), details = byId("details");
  if (kernel.y < graph.scrollTop || kernel.y > graph.scrollTop + graph.clientHeight)
    graph.scrollTop = kernel.y - graph.clientHeight / 2;
  const rates = [
    `${time(kernel.median_ms)}, ${percent(kernel.median_ms / profile.total_ms)} of the model`,
    kernel.gflop_per_s && `${short(kernel.gflop_per_s)} GFLOP/s`,
    kernel.gb_per_s && `${short(kernel.gb_per_s)} GB/s`,
    kernel.roofline_share && `${percent(kernel.roofline_share)} of its roofline`,
  ];
  const reads = [
    ...kernel.reads.inputs.map((number) => `input ${profile.inputs[number].name}`),
    ...kernel.reads.kernels.map((number) => `kernel ${number}`),
    kernel.weight_bytes && `${size(kernel.weight_bytes)} of weights`,
  ];
  details.replaceChildren();
  for (const [name, text] of [
    [`Kernel ${kernel.number}`, kernel.label],
    ["Time", rates.filter(Boolean).join("; ")],
    ["Result", `${type(kernel)}, ${kernel.layout}`],
    ["Format", kernel.format ?? profile.target.precision],
    ["Reads", reads.filter(Boolean).join(", ") || "nothing"],
    [kernel.tuned ? "Tuned schedule" : "Default schedule", kernel.schedule],
    ["Source nodes", kernel.nodes.join("\n") || "none"],
  ]) {
    add(details, "dt", {}, name);
    add(details, "dd", {}, text);
  }
  if (kernel.record in profile.records) addCurve(add(details, "div"), profile.records[kernel.record]);
}

function matches() {
  const wanted = byId("search").value.toLowerCase();
  return kernels.filter((k) => [k.label, ...k.nodes].some((text) => text.toLowerCase().includes(wanted)));
}

byId("search").oninput = () => {
  const found = new Set(matches());
  for (const kernel of kernels) kernel.row.classList.toggle("unmatched", !found.has(kernel));
  if (found.size && !found.has(chosen)) choose([...found][0]);
};
byId("search").onkeydown = (event) => {
  const found = event.key === "Enter" ? matches() : [];
  if (found.length) choose(found.find((kernel) => kernel.number > chosen.number) ?? found[0]);
};

drawSummary();
drawRoofline();
drawArena();
drawPrecision();
drawGraph();
drawTuning();
if (kernels.length) choose(kernels.reduce((a, b) => (b.median_ms > a.median_ms ? b : a)));
