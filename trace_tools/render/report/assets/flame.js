// The flame graph. Frames too narrow to see are drawn as one, so its size does not grow with the number of labels.

const FRAME_HEIGHT = 23;
const NARROWEST_FRAME = 3;
// `drawn` are the rows that have a frame, and `active` is the one that the arrow keys are on.
const flame = { drawn: new Set(), active: 0 };

// The number of each name that is one of several instances: "7" for "Layer_7" beside "Layer_8", but none for a lone "Sampler_0".
function instanceNumbers(names) {
  const numbered = [...new Set(names)].map((name) => name.match(/^(.*?)(\d{1,6})\)?$/s)).filter(Boolean);
  const instances = new Map();
  for (const [, stem] of numbered) instances.set(stem, (instances.get(stem) ?? 0) + 1);
  return new Map(numbered.filter(([, stem]) => instances.get(stem) > 1).map(([name, , number]) => [name, number]));
}

// `left` and `width` are shares of the whole width, and `pixels` is that width. `numbers` are from `instanceNumbers`.
function frameElement(name, { level, left, width, pixels, colour, numbers }, attributes) {
  const place = `top:${level * FRAME_HEIGHT}px;left:${100 * left}%;width:${100 * width}%`;
  const style = colour ? `${place};--colour:${colour}` : place;
  const room = width * pixels;
  // In a narrow frame, an instance goes by its number alone.
  const number = room < 48 && numbers.get(name);
  return element("div", { class: "frame", ...attributes, style }, room < 18 ? "" : cutInTheMiddle(number || name));
}

function colourOfRow(row) {
  if (!tree.verdict) return row ? frameColour(tree.name[row]) : null;
  const [before, after] = [tree.before_ns[row], tree.after_ns[row]];
  if (before === null || after === null) return "hsl(45 80% var(--frame))";
  return tree.verdict[row] === "same" ? null : changeColour(before ? (after - before) / before : 1);
}

function describeRow(row) {
  const time = tree.time_ns[row];
  const figures = tree.verdict
    ? `${duration(tree.before_ns[row] ?? 0)} before, ${duration(tree.after_ns[row] ?? 0)} after (${tree.verdict[row]})`
    : `${duration(time)} (${share(time, tree.time_ns[0])}), self ${duration(tree.self_ns[row])}`;
  return `${tree.name[row]}: ${figures}${tree.depth[row] > 1 ? `, in ${pathOf(tree.parent[row])}` : ""}`;
}

function showFlameStatus(text) {
  const hint = tree.verdict
    ? `Width is kernel time ${tree.by}. Red is slower, blue is faster, grey is the same, and yellow is in one trace only.`
    : `Width is kernel time, summed over ${data.ranks ? "all steps and ranks" : "the whole trace"}.`;
  byId("flame-status").textContent = text ?? `${hint} Click a frame to zoom in and see its kernels.`;
}

const zoomTo = (row) => changeView({ zoom: row, row });

function drawFlame() {
  const [whole, pixels] = [tree.time_ns[view.zoom] || 1, byId("flame").clientWidth];
  const least = (whole * NARROWEST_FRAME) / pixels;
  const frames = [];
  const numbers = instanceNumbers(tree.name);
  let deepest = 0;
  flame.drawn.clear();

  function add(name, level, left, time, colour, attributes) {
    deepest = Math.max(deepest, level);
    frames.push(frameElement(name, { level, left: left / whole, width: time / whole, pixels, colour, numbers }, attributes));
  }

  function addLabel(row, left, time) {
    flame.drawn.add(row);
    add(tree.name[row], tree.depth[row], left, time, colourOfRow(row), {
      id: `frame-${row}`,
      class: found.active && !found.within[row] && !found.match[row] ? "frame faded" : "frame",
      role: "treeitem",
      "aria-label": tree.name[row],
      "aria-level": tree.depth[row] + 1,
      onclick: () => zoomTo(row),
      onmouseenter: () => showFlameStatus(describeRow(row)),
    });
  }

  function addNarrowOnes(parent, rows, left) {
    const time = sum(rows.map((row) => tree.time_ns[row]));
    if (time < least) return;
    const name = counted(rows.length, "narrow label");
    const holdsAMatch = rows.some((row) => found.within[row] || found.match[row] || found.above[row]);
    add(name, tree.depth[parent] + 1, left, time, null, {
      class: found.active && !holdsAMatch ? "frame faded" : "frame",
      onclick: () => zoomTo(parent),
      onmouseenter: () => showFlameStatus(`${name}: ${duration(time)}. The table lists them.`),
    });
  }

  function descend(row, left) {
    addLabel(row, left, tree.time_ns[row]);
    const isWide = (child) => tree.time_ns[child] >= least;
    for (const child of tree.children[row].filter(isWide)) {
      descend(child, left);
      left += tree.time_ns[child];
    }
    addNarrowOnes(row, tree.children[row].filter((child) => !isWide(child)), left);
  }

  const chain = ancestry(view.zoom);
  for (const row of chain.slice(0, -1)) addLabel(row, 0, whole);
  descend(view.zoom, 0);
  const unlabelled = view.zoom === 0 && tree.self_ns?.[0];
  if (unlabelled >= least) {
    add("(no label)", 1, whole - unlabelled, unlabelled, null, {
      class: found.active && !found.match[0] ? "frame faded" : "frame",
      onclick: () => zoomTo(0),
      onmouseenter: () => showFlameStatus(`Kernels with no label: ${duration(unlabelled)} (${share(unlabelled, whole)})`),
    });
  }
  replaceAll(byId("flame"), frames).style.height = `${(deepest + 1) * FRAME_HEIGHT}px`;
  const crumb = (row) => linkTo({ ...view, zoom: row, row: -1, at: "" }, tree.name[row]);
  replaceAll(byId("trail"), view.zoom ? chain.map(crumb) : []);
  activateFrame(view.zoom);
  showFlameStatus();
}

function activateFrame(row) {
  byId("flame").querySelector(".active")?.classList.remove("active");
  flame.active = row;
  byId(`frame-${row}`).classList.add("active");
  byId("flame").setAttribute("aria-activedescendant", `frame-${row}`);
}

// Left and right move along a level, up and down between levels, and Enter zooms.
function flameKey(event) {
  const row = flame.active;
  const level = [...flame.drawn].filter((each) => tree.depth[each] === tree.depth[row]);
  const moves = {
    ArrowLeft: level[level.indexOf(row) - 1],
    ArrowRight: level[level.indexOf(row) + 1],
    ArrowUp: tree.parent[row],
    ArrowDown: tree.children[row].find((child) => flame.drawn.has(child)),
  };
  if (event.key === "Enter" || event.key === " ") zoomTo(row);
  else if (!(event.key in moves) || event.altKey) return;
  else if (flame.drawn.has(moves[event.key])) activateFrame(moves[event.key]);
  showFlameStatus(describeRow(flame.active));
  event.preventDefault();
}
