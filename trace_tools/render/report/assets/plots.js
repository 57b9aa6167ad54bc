// The plot of replays and the roofline.

const graphColour = (index) => `hsl(${(218 + index * 137.5) % 360} 62% 54%)`;
const plotArea = (plot) => ({ left: 62, right: plot.clientWidth - 20, top: 20, bottom: plot.clientHeight - 38 });
const plotText = (x, y, anchor, text) => svgElement("text", { x, y, "text-anchor": anchor }, text);
const tooltip = (text) => svgElement("title", {}, text);

// `rows` and `columns` are [position, text].
function axes(area, rows, columns, title) {
  return [
    ...rows.flatMap(([y, text]) => [
      svgElement("line", { x1: area.left, x2: area.right, y1: y, y2: y }),
      plotText(area.left - 8, y + 4, "end", text),
    ]),
    ...columns.map(([x, text]) => plotText(x, area.bottom + 17, "middle", text)),
    plotText((area.left + area.right) / 2, area.bottom + 34, "middle", title),
  ];
}

function drawGraphs() {
  const { graphs, series, thinned, table: blocks } = data.replays;
  replaceAll(reveal("replays", graphs.length), blockElements(blocks));
  byId("graphs").querySelectorAll("td:first-child").forEach((cell, index) => cell.prepend(colourKey(graphColour(index))));
  byId("replays").querySelector("p").textContent =
    "A replay is one run of a recorded graph of kernels, and its span lasts from its first kernel to its last." +
    (series.some((one) => one.partial.includes(true)) ? " A hollow point lost some kernels while recording." : "") +
    (thinned ? " Of each run of replays, only the shortest and the longest are drawn." : "");
}

function drawReplayPlot() {
  const points = data.replays.series
    .filter((one) => view.rank === "" || String(one.rank) === view.rank)
    .flatMap(({ rank, graph, number, duration: spans, partial }) =>
      number.map((each, at) => ({ rank, graph, number: each, span: spans[at], partial: partial[at] })),
    );
  const plot = byId("replay-plot");
  plot.toggleAttribute("hidden", points.length < 2);
  if (points.length < 2) return;
  const area = plotArea(plot);
  const [first, last] = [smallest, largest].map((extreme) => extreme(points.map((point) => point.number)));
  const levels = ticks(largest(points.map((point) => point.span)), 4);
  const x = (number) => area.left + 8 + ((number - first) / Math.max(last - first, 1)) * (area.right - area.left - 16);
  const y = (ns) => area.bottom - (ns / levels.at(-1)) * (area.bottom - area.top);
  const numbers = ticks(last - first, plot.clientWidth / 110).map((offset) => first + offset).filter((each) => each <= last);
  const onRank = (point) => (data.ranks ? ` on rank ${point.rank}` : "");

  const dot = (point) => {
    const colour = graphColour(point.graph);
    const look = { r: points.length > 300 ? 2 : 4, stroke: colour, fill: point.partial ? "transparent" : colour };
    const name = `Replay #${point.number}${point.partial ? " (partial)" : ""} of ${data.replays.graphs[point.graph]}`;
    return svgElement("circle", { cx: x(point.number), cy: y(point.span), ...look }, tooltip(`${name}${onRank(point)}: ${duration(point.span)}`));
  };
  const whole = points.filter((point) => !point.partial);
  const slowest = whole.length ? [whole.reduce((worst, point) => (point.span > worst.span ? point : worst))] : [];
  const callOut = (point) => {
    const [cx, cy] = [x(point.number), y(point.span)];
    const anchor = cx > (area.left + area.right) / 2 ? "end" : "start";
    const text = `slowest: #${point.number}${onRank(point)}, ${duration(point.span)}`;
    return [svgElement("ellipse", { class: "ring", cx, cy, rx: 7, ry: 7 }), plotText(cx, cy - 10, anchor, text)];
  };
  replaceAll(plot, [
    ...axes(area, levels.map((ns) => [y(ns), duration(ns)]), numbers.map((each) => [x(each), `#${each}`]), "replay"),
    ...points.map(dot),
    ...slowest.flatMap(callOut),
  ]);
}

// The powers of ten around some values, and a function from a value to its place between `from` and `to`.
function logarithmicScale(values, from, to) {
  const low = Math.floor(Math.log10(smallest(values)));
  const high = Math.max(Math.ceil(Math.log10(largest(values))), low + 1);
  const place = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  const powers = Array.from({ length: high - low + 1 }, (_, index) => Number(`1e${low + index}`));
  return { place, powers, marks: powers.map((power) => [place(power), power < 1 ? String(power) : count(power)]) };
}

function drawRoofline() {
  const content = reveal("roofline", data.roofline);
  if (!data.roofline) return;
  const { shapes, peaks } = data.roofline;
  const intensity = (shape) => shape.flops / shape.bytes;
  const teraflops = (shape) => shape.flops / shape.time_ns / 1e3;
  const roofs = Object.entries(peaks?.bandwidth ? peaks.flops : {}).filter(([, rate]) => rate);
  const area = plotArea(byId("roofline-plot"));
  const x = logarithmicScale([...shapes.map(intensity), ...roofs.map(([, rate]) => rate / peaks.bandwidth)], area.left, area.right);
  const memoryLimit = (flopsPerByte) => (flopsPerByte * peaks.bandwidth) / 1e12;
  const limits = roofs.flatMap(([, rate]) => [rate / 1e12, memoryLimit(x.powers[0])]);
  const y = logarithmicScale([...shapes.map(teraflops), ...limits], area.bottom, area.top);

  const roof = ([precision, rate]) => {
    const corners = [[x.powers[0], memoryLimit(x.powers[0])], [rate / peaks.bandwidth, rate / 1e12], [x.powers.at(-1), rate / 1e12]];
    const points = corners.map(([across, up]) => `${x.place(across)},${y.place(up)}`).join(" ");
    const name = plotText(area.right, y.place(rate / 1e12) - 5, "end", `${precision}: ${count(rate / 1e12)} TFLOP/s`);
    return [svgElement("polyline", { class: "roof", points }), name];
  };
  const colour = (shape) => solidColour(shape.shape.split(" ")[0]);
  const dot = (shape) => {
    const radius = 3 + 9 * Math.sqrt(shape.time_ns / shapes[0].time_ns);
    const look = { cx: x.place(intensity(shape)), cy: y.place(teraflops(shape)), r: radius, fill: colour(shape), opacity: 0.75 };
    return svgElement("circle", look, tooltip(`${shape.shape}: ${threeDigits(teraflops(shape))} TFLOP/s`));
  };
  const title = plotText(0, 11, "start", "TFLOP/s");
  replaceAll(byId("roofline-plot"), [...axes(area, y.marks, x.marks, "FLOPs per byte"), title, ...roofs.flatMap(roof), ...shapes.map(dot)]);

  const rate = (value) => (value < 0.01 ? "<0.01" : value < 999.5 ? threeDigits(value) : count(Number(rounded(value, 0))));
  const percent = (value) => (value < 1 ? "<1%" : `${rounded(value, 0)}%`);
  const cells = (shape) => [
    element("span", {}, colourKey(colour(shape)), shape.shape),
    duration(shape.time_ns),
    duration(shape.time_ns / Math.max(shape.calls, 1)),
    rate(teraflops(shape)),
    rate(shape.bytes / shape.time_ns),
    shape.ideal_ns === null ? "-" : percent((100 * shape.ideal_ns) / shape.time_ns),
  ];
  content.replaceChildren(table(["Op and shapes", "Time", "Per call", "TFLOP/s", "GB/s", "Of limit"], shapes.map(cells)));
  byId("roofline").querySelector("p").textContent =
    `A point for each matrix product, convolution or attention${data.ranks ? " of the first rank" : ""}, larger for more time. ` +
    (roofs.length
      ? `The line is the limit of the ${peaks.device ?? "card"}: its memory (${count(peaks.bandwidth / 1e9)} GB/s) on the slope, and ` +
        "its arithmetic on the flat. The further a point is below it, the more could be gained. Data in the GPU's cache can lift one above it."
      : "This card's limit is not known, so none is drawn.");
}
