// Fills the page and connects its controls.

// Zooms the flame graph to a label, and shows that label in the table.
function focusOn(id) {
  flame.zoom = id;
  drawFlame();
  for (const ancestor of ancestry(id)) tree.open.add(ancestor);
  listRows();
  byId("tree").scrollTop = Math.max(tree.rows.indexOf(id) - 2, 0) * tree.rowHeight;
  select(id);
}

function drawTotals() {
  const { unit, count: steps, time_ns: inSteps } = data.steps;
  const time = labels.time_ns[0];
  const totals = [
    [duration(time), `GPU time in ${counted(labels.events[0], "event")}`],
    [share(data.labelled_ns), "labelled"],
    steps && unit !== "trace" && [duration(inSteps / steps), `per ${unit}, over ${count(steps)}`],
    labels.busy_ns[0] < 0.99 * time && [duration(labels.busy_ns[0]), "busy, as kernels overlap"],
    data.graphs.length && [
      count(data.graphs.reduce((sum, graph) => sum + graph.replays, 0)),
      `replays of ${counted(data.graphs.length, "graph")}`,
    ],
    data.warnings.length && [count(data.warnings.length), data.warnings.length === 1 ? "warning, below" : "warnings, below"],
  ];
  const card = ([value, text]) =>
    element("div", { class: "total" }, element("b", {}, value), element("span", { class: "quiet" }, text));
  replaceAll(byId("totals"), totals.filter(Boolean).map(card));
}

function drawList(name, items) {
  replaceAll(byId(name).querySelector("ul"), items.map((content) => element("li", {}, ...content)));
  byId(name).hidden = !items.length;
}

for (const name of ["simulated", "advice"]) {
  byId(name).textContent = data[name];
  byId(name).hidden = !data[name];
}
drawTotals();
drawList("findings", data.findings.map((text) => [text]));
drawList("warnings", data.warnings.map(([code, text]) => [element("code", {}, code), ": ", text]));
if (data.ranks) drawRanks();
byId("replays").hidden = !data.graphs.length;
drawGraphs();
byId("tree").style.setProperty("--columns", columns.length - 1);
openLargest();
sortBy(totalColumn);
if (!data.labelled_ns) select(0);

byId("search").oninput = (event) => {
  search(event.target.value);
  if (found.active) tree.open = new Set(ids.filter((id) => found.above[id]));
  else openLargest();
  byId("tree").scrollTop = 0;
  listRows();
  drawFlame();
};
byId("flat").onchange = (event) => {
  tree.sort = null;
  sortBy(event.target.checked ? selfColumn : totalColumn);
};
byId("expand").onclick = () => {
  tree.open = new Set(ids);
  listRows();
};
byId("collapse").onclick = () => {
  tree.open = new Set([0]);
  listRows();
};
byId("tree").onscroll = drawRows;
byId("rank-choice").onchange = drawReplays;
document.onkeydown = (event) => {
  if (event.key === "Escape" && flame.zoom) focusOn(0);
};
window.onresize = () => {
  drawFlame();
  if (data.graphs.length) drawReplays();
};
window.onresize();
