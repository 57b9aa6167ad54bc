// The plot of replays, the table of graphs, and the bars of the ranks.

const graphColour = (index) => `hsl(${(218 + index * 137.5) % 360} 62% 54%)`;

// Round numbers from 0 to just past `most`.
function ticks(most, wanted) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most / wanted, 1)));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size * wanted >= most);
  return Array.from({ length: Math.max(Math.ceil(most / step), 1) + 1 }, (_, index) => index * step);
}

function drawReplays() {
  const plot = byId("replay-plot");
  const rank = byId("rank-choice").value;
  const series = data.replays.filter((one) => rank === "" || String(one.rank) === rank);
  const extreme = (pick, field, start) => series.reduce((best, one) => pick(best, ...one[field]), start);
  const last = extreme(Math.max, "number", 0);
  const first = extreme(Math.min, "number", last);
  const levels = ticks(extreme(Math.max, "duration", 1), 4);
  const box = { left: 76, right: plot.clientWidth - 24, top: 10, bottom: plot.clientHeight - 26 };
  const x = (number) => box.left + ((number - first) / Math.max(last - first, 1)) * (box.right - box.left);
  const y = (ns) => box.bottom - (ns / levels.at(-1)) * (box.bottom - box.top);
  const shapes = [];
  for (const ns of levels) {
    shapes.push(shape("line", { x1: box.left - 8, x2: box.right + 8, y1: y(ns), y2: y(ns) }));
    shapes.push(shape("text", { x: box.left - 14, y: y(ns) + 4, "text-anchor": "end" }, ns ? duration(ns) : "0"));
  }
  for (const number of ticks(last - first, 10).map((offset) => first + offset).filter((number) => number <= last)) {
    shapes.push(shape("text", { x: x(number), y: box.bottom + 19, "text-anchor": "middle" }, `#${number}`));
  }
  const points = (list) => list.reduce((sum, one) => sum + one.number.length, 0);
  const radius = points(series) > 300 ? 2 : 4;
  for (const one of series) {
    const colour = graphColour(one.graph);
    const where = `${data.graphs[one.graph].name}${data.ranks ? ` on rank ${one.rank}` : ""}`;
    one.number.forEach((number, at) => {
      const partial = one.partial[at];
      const title = `Replay #${number}${partial ? " (partial)" : ""} of ${where}: ${duration(one.duration[at])}`;
      const look = { r: radius, stroke: colour, fill: partial ? "transparent" : colour };
      shapes.push(shape("circle", { cx: x(number), cy: y(one.duration[at]), ...look }, shape("title", {}, title)));
    });
  }
  replaceAll(plot, shapes);
  const thinned = points(data.replays) < data.graphs.reduce((sum, graph) => sum + graph.replays, 0);
  byId("replay-status").textContent =
    "From each replay's first event to its last." +
    (data.graphs.some((graph) => graph.partial_replays) ? " A hollow point is a partial replay." : "") +
    (thinned ? " Of each run of replays, only the shortest and the longest are drawn." : "");
}

function drawGraphs() {
  const cells = (graph, index) => [
    element("span", {}, element("i", { class: "key", style: `background:${graphColour(index)}` }), graph.name),
    count(graph.replays) + (graph.partial_replays ? ` (${count(graph.partial_replays)} partial)` : ""),
    ...["median_ns", "p95_ns", "max_ns"].map((field) => duration(graph.duration?.[field])),
    duration(graph.launch_cpu_ns / graph.launches),
    duration(graph.launch_wait_ns / graph.launches),
    duration(graph.gap_ns / graph.replays),
    duration(graph.idle_before_ns / graph.replays),
  ];
  const headings = ["Graph", "Replays", "Median span", "p95", "Max", "Mean launch CPU", "Mean wait", "Mean gaps", "Mean idle before"];
  byId("graphs").replaceChildren(table(headings, data.graphs.map(cells)));
}

function drawRanks() {
  const { files, straggler, unit } = data.ranks;
  const longest = files.reduce((most, rank) => Math.max(most, rank.work_ns + rank.comm_ns), 1);
  const part = (kind, ns) => element("span", { class: kind, style: `width:${(100 * ns) / longest}%` });
  const bar = (rank) =>
    element(
      "div",
      { class: rank.rank === straggler?.rank ? "rank straggler" : "rank", title: rank.file },
      element("span", {}, `Rank ${rank.rank}`),
      element("div", {}, part("work", rank.work_ns), part("comm", rank.comm_ns)),
      element("span", {}, duration(rank.work_ns) + (rank.comm_ns ? ` + ${duration(rank.comm_ns)} comm` : "")),
    );
  replaceAll(byId("rank-bars"), files.map(bar));
  byId("ranks").querySelector("p").textContent =
    `GPU time per ${unit}. Communication, in grey, includes waiting for slower ranks. ` +
    (straggler ? `Rank ${straggler.rank} is the straggler.` : "No rank stands out.");
  const choice = (rank) => element("option", { value: rank.rank }, `Rank ${rank.rank}`);
  replaceAll(byId("rank-choice"), [element("option", { value: "" }, "All ranks"), ...files.map(choice)]);
  byId("ranks").hidden = byId("rank-choice").hidden = false;
}
