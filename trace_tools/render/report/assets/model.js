// The tree that the view asks for, and what the search finds in it.

// A column per figure and a row per label. Row 0 is the root, and a parent comes before its children.
let tree;

function chooseTree() {
  const fits = (wanted) => (each) => each.by === wanted.by && each.fold === wanted.fold;
  tree = data.trees.find(fits(view)) ?? data.trees.find(fits(data.start));
  if (!tree.rows) {
    tree.rows = tree.name.map((_, row) => row);
    tree.children = tree.rows.map(() => []);
    tree.depth = tree.rows.map(() => 0);
    for (const row of tree.rows.slice(1)) {
      tree.children[tree.parent[row]].push(row);
      tree.depth[row] = tree.depth[tree.parent[row]] + 1;
    }
  }
  // An address may have been edited, or be that of another page.
  if (!(view.zoom in tree.rows)) view.zoom = 0;
  if (!(view.row in tree.rows)) view.row = -1;
}

// From the root to `row` itself.
function ancestry(row) {
  const chain = [];
  for (; row >= 0; row = tree.parent[row]) chain.unshift(row);
  return chain;
}

function atOrBelow(row) {
  const rows = [row];
  for (const each of rows) for (const child of tree.children[each]) rows.push(child);
  return rows;
}

function pathOf(row) {
  const part = (each) => tree.name[each].replaceAll("%", "%25").replaceAll("/", "%2F");
  return row ? ancestry(row).slice(1).map(part).join("/") : tree.name[0];
}

// The kernels at exactly this row, each as [kernel, events, time]. A diff has those that came or went, with no figures.
const ownKernels = (row) => tree.kernels?.[row] ?? [...tree.came[row], ...tree.went[row]].map((kernel) => [kernel, 0, 0]);

// For each row: whether it or one of its own kernels matches, whether it is at or below a label that matches, and
// whether it leads to a match.
let found;

function search() {
  const wanted = view.search.trim().toLowerCase();
  found = { active: wanted !== "", match: [], within: [], above: [], labels: 0, kernels: new Set(), time: 0 };
  if (!found.active) return;
  const holds = (text) => text.toLowerCase().includes(wanted);
  const kernelMatches = data.kernels.map((names) => names.some(holds));
  for (const row of tree.rows) {
    const parentIsFound = row > 0 && found.within[tree.parent[row]];
    const byName = row > 0 && (holds(tree.name[row]) || (wanted.includes("/") && !parentIsFound && holds(pathOf(row))));
    const kernels = ownKernels(row).filter(([kernel]) => kernelMatches[kernel]);
    found.within[row] = byName || parentIsFound;
    found.match[row] = byName || kernels.length > 0;
    found.labels += byName;
    for (const [kernel] of kernels) found.kernels.add(kernel);
    if (!parentIsFound) found.time += byName ? tree.time_ns[row] : sum(kernels.map(([, , time]) => time));
    if (found.match[row]) for (const above of ancestry(row).slice(0, -1)) found.above[above] = true;
  }
}

function drawFound() {
  const what = [[found.labels, "label"], [found.kernels.size, "kernel"]].filter(([number]) => number);
  const time = found.time ? `: ${duration(found.time)} (${share(found.time, tree.time_ns[0])})` : "";
  byId("found").textContent = `Found ${what.map((each) => counted(...each)).join(" and ") || "nothing"}${time}`;
  byId("found").hidden = !found.active;
}
