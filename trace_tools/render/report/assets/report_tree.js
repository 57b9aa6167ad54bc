// The table of labels. Only the rows in view exist as elements.

const tree = { open: new Set(), sort: null, descending: true, rows: [], selected: null, rowHeight: 26, inView: 30 };
const naturally = new Intl.Collator("en", { numeric: true }).compare;

const timeColumn = (heading, title, values) => ({ heading, title, values, text: (id) => duration(values[id]) });
const nameColumn = { heading: "Label", title: "Sort by name" };
const selfColumn = timeColumn("Self", "GPU time at exactly this label", labels.self_ns);
const totalColumn = timeColumn("Time", "GPU time at or below this label", labels.time_ns);
const columns = [
  nameColumn,
  totalColumn,
  { heading: "Share", title: "Of all GPU time", values: labels.time_ns, text: (id) => share(labels.time_ns[id]) },
  selfColumn,
  data.ranks && timeColumn("Rank min", `Per ${data.ranks.unit}, without communication`, labels.rank_min_ns),
  data.ranks && timeColumn("Rank max", `Per ${data.ranks.unit}, without communication`, labels.rank_max_ns),
  data.ranks && {
    heading: "Straggler",
    title: "The rank that stands out",
    values: labels.straggler.map((rank) => rank ?? -1),
    text: (id) => String(labels.straggler[id] ?? ""),
  },
  labels.backward_ns[0] && timeColumn("Fwd", "Forward", ids.map((id) => labels.time_ns[id] - labels.backward_ns[id])),
  labels.backward_ns[0] && timeColumn("Bwd", "Backward", labels.backward_ns),
  data.steps.unit !== "trace" && timeColumn("Mean", `Mean per ${data.steps.unit}`, labels.step_ns),
  data.steps.unit !== "trace" && timeColumn("p95", `95th percentile per ${data.steps.unit}`, labels.p95_ns),
  labels.busy_ns[0] < 0.99 * labels.time_ns[0] && timeColumn("Exposed", "While nothing else ran", labels.exposed_ns),
  labels.gap_ns[0] && timeColumn("Gaps", "Idle time inside replays, before its kernels", labels.gap_ns),
  labels.critical_ns[0] && {
    ...timeColumn("Critical", "On a replay's critical path. ?: some dependencies are unknown", labels.critical_ns),
    text: (id) => duration(labels.critical_ns[id]) + (labels.critical_unknown_ns[id] ? "?" : ""),
  },
  labels.exposed_comm_ns[0] && timeColumn("Comm", "Communication that compute does not hide", labels.exposed_comm_ns),
  { heading: "Calls", title: "Entries into the label", values: labels.calls, text: (id) => (id ? count(labels.calls[id]) : "") },
].filter(Boolean);

function sorted(list) {
  const { values } = tree.sort;
  const order = values ? (a, b) => values[a] - values[b] : (a, b) => naturally(labels.name[a], labels.name[b]);
  return [...list].sort(tree.descending ? (a, b) => order(b, a) : order);
}

function sortBy(column) {
  tree.descending = tree.sort === column ? !tree.descending : column !== nameColumn;
  tree.sort = column;
  listRows();
}

// Opens the largest labels until the first screen is full.
function openLargest() {
  tree.open = new Set([0]);
  let shown = 1 + children[0].length;
  for (const id of [...ids].sort((a, b) => labels.time_ns[b] - labels.time_ns[a])) {
    if (!tree.open.has(labels.parent[id]) || shown + children[id].length > 60) continue;
    tree.open.add(id);
    shown += children[id].length;
  }
}

function listRows() {
  const wanted = (id) => !found.active || found.within[id] || found.above[id];
  const visit = (id) => {
    tree.rows.push(id);
    if (tree.open.has(id)) sorted(children[id].filter(wanted)).forEach(visit);
  };
  tree.rows = [];
  if (byId("flat").checked) tree.rows = sorted(ids.slice(1).filter((id) => !found.active || found.within[id]));
  else visit(0);
  byId("tree-rows").style.height = `${tree.rows.length * tree.rowHeight}px`;
  byId("tree-status").textContent = found.active
    ? `${counted(found.count, "label")} found: ${duration(found.time)} (${share(found.time)})`
    : `${counted(ids.length - 1, "label")}. Click one for its kernels.`;
  const direction = tree.descending ? "descending" : "ascending";
  const heading = (column) =>
    element(
      "div",
      { role: "columnheader", "aria-sort": column === tree.sort ? direction : null },
      element("button", { title: column.title, onclick: () => sortBy(column) }, column.heading),
    );
  replaceAll(byId("tree-head"), columns.map(heading));
  drawRows();
}

function drawRows() {
  const first = Math.max(0, Math.floor(byId("tree").scrollTop / tree.rowHeight) - 5);
  const focused = document.activeElement.closest("#tree-rows .row")?.dataset.id;
  replaceAll(byId("tree-rows"), tree.rows.slice(first, first + tree.inView).map((id, at) => row(id, first + at)));
  if (focused) byId("tree-rows").querySelector(`[data-id="${focused}"] .name`)?.focus({ preventScroll: true });
}

function row(id, place) {
  const flat = byId("flat").checked;
  const opens = !flat && children[id].length > 0;
  const toggle = (event) => {
    event.stopPropagation();
    if (!tree.open.delete(id)) tree.open.add(id);
    listRows();
  };
  const name = element(
    "div",
    { role: "gridcell", style: `padding-left:${flat ? 0 : Math.min(depth[id], 24) * 16}px`, title: pathOf(id) },
    opens
      ? element("button", { class: "toggle", "aria-label": "Open or close", onclick: toggle }, tree.open.has(id) ? "▾" : "▸")
      : element("span", { class: "toggle" }),
    element("button", { class: "name" }, flat ? pathOf(id) : labels.name[id]),
  );
  const bar = { class: "share", style: `--share:${(100 * labels.time_ns[id]) / (labels.time_ns[0] || 1)}%` };
  const cell = (column) => element("div", { role: "gridcell", ...(column.heading === "Share" && bar) }, column.text(id));
  const attributes = {
    class: found.match[id] ? "row match" : "row",
    role: "row",
    "data-id": id,
    "aria-level": flat ? null : depth[id] + 1,
    "aria-expanded": opens ? tree.open.has(id) : null,
    "aria-selected": id === tree.selected,
    style: `top:${place * tree.rowHeight}px`,
    onclick: () => select(id),
  };
  return element("div", attributes, name, ...columns.slice(1).map(cell));
}

function select(id) {
  tree.selected = id;
  drawRows();
  const kernels = labels.kernels[id];
  const rows = kernels.map(([name, events, time]) => {
    const [short, full] = data.kernels[name];
    return [element("span", { title: full }, short), duration(time), share(time), count(events)];
  });
  const events = kernels.reduce((left, kernel) => left - kernel[1], labels.self_events[id]);
  const time = kernels.reduce((left, kernel) => left - kernel[2], labels.self_ns[id]);
  if (rows.length && events) rows.push(["… other kernels", duration(time), share(time), count(events)]);
  const heading = id ? `Kernels directly in ${pathOf(id)}` : "Kernels with no label";
  byId("kernels").replaceChildren(table([heading, "Time", "Share", "Calls"], rows));
  byId("kernels").hidden = !rows.length;
}
