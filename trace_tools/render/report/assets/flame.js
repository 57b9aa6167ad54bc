// The flame graph. Frames too narrow to see are drawn as one, so its size does not grow with the number of labels.

import { changeView, view } from "report/address.js";
import { changeColour, frameColour } from "report/colours.js";
import { byId, element, replaceAll } from "report/dom.js";
import { counted, duration, largest, share, sum } from "report/figures.js";
import { ancestry, found, pathOf, tree } from "report/model.js";
import { FRAME_HEIGHT, frameElement, instanceNumbers, Picture } from "report/picture.js";

/** @import { Spot } from "report/picture.js" */

const NARROWEST_FRAME = 3;
const picture = new Picture("flame");

/** @param {number} row */
function colourOf(row) {
  if (!tree.diff) return row && tree.name[row] !== "(no label)" ? frameColour(tree.name[row]) : null;
  const [before, after, verdict] = [tree.diff.before_ns[row], tree.diff.after_ns[row], tree.diff.verdict[row]];
  if (before === null || after === null) return "hsl(45 80% var(--frame))";
  return verdict === "slower" || verdict === "faster" ? changeColour(before ? after / before - 1 : 1) : null;
}

/** @param {number} row */
function describe(row) {
  const { diff, time_ns: times } = tree;
  const verdict = diff?.verdict[row];
  const figures = diff
    ? `${duration(diff.before_ns[row] ?? 0)} before, ${duration(diff.after_ns[row] ?? 0)} after${verdict ? ` (${verdict})` : ""}`
    : `${duration(times[row])} ${tree.basis} (${share(times[row], times[0])}), self ${duration(tree.self_ns[row])}`;
  return `${tree.name[row]}: ${figures}${tree.depth[row] > 1 ? `, in ${pathOf(tree.parent[row])}` : ""}`;
}

/** @param {number} row */
const zoomTo = (row) => changeView({ zoom: row, row, cell: "" });

/** The first click of a double click zooms, so the second would land on whatever has moved under the pointer. */
export function ignoreSecondClicks() {
  let beganOnAFrame = false;
  /** @param {MouseEvent} event */
  const watch = (event) => {
    if (event.detail <= 1) beganOnAFrame = event.composedPath().includes(picture.box);
    else if (beganOnAFrame) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  addEventListener("mousedown", watch, { capture: true });
  addEventListener("click", watch, { capture: true });
}

export function drawFlame() {
  const whole = tree.time_ns[view.zoom] || 1;
  const size = { pixels: picture.box.clientWidth, numbers: instanceNumbers(tree.name) };
  const least = (whole * NARROWEST_FRAME) / size.pixels;
  /** @type {Spot[]} */
  const spots = [];

  /** @type {(row: number, left: number, time: number) => void} */
  function addLabel(row, left, time) {
    const level = tree.depth[row];
    const node = frameElement(
      tree.name[row],
      { level, left: left / whole, width: time / whole, colour: colourOf(row) },
      size,
    );
    node.id = `frame-${row}`;
    node.setAttribute("role", "treeitem");
    node.setAttribute("aria-label", tree.name[row]);
    node.setAttribute("aria-level", String(level + 1));
    node.classList.toggle("faded", found.active && !found.within[row] && !found.match[row]);
    spots.push({ node, level, left, describe: () => describe(row), open: () => zoomTo(row) });
  }

  /** @type {(parent: number, rows: number[], left: number) => void} */
  function addNarrowOnes(parent, rows, left) {
    const time = sum(rows.map((row) => tree.time_ns[row]));
    if (time < least) return;
    const [name, level] = [counted(rows.length, "narrow label"), tree.depth[parent] + 1];
    const node = frameElement(name, { level, left: left / whole, width: time / whole, colour: null }, size);
    const holdsAMatch = rows.some((row) => found.within[row] || found.match[row] || found.above[row]);
    node.classList.toggle("faded", found.active && !holdsAMatch);
    spots.push({
      node,
      level,
      left,
      describe: () => `${name}: ${duration(time)}. The table lists them.`,
      open: () => zoomTo(parent),
    });
  }

  /** @type {(row: number, left: number) => void} */
  function descend(row, left) {
    addLabel(row, left, tree.time_ns[row]);
    let next = left;
    for (const child of tree.children[row].filter((each) => tree.time_ns[each] >= least)) {
      descend(child, next);
      next += tree.time_ns[child];
    }
    addNarrowOnes(
      row,
      tree.children[row].filter((each) => tree.time_ns[each] < least),
      next,
    );
  }

  const chain = ancestry(view.zoom);
  for (const row of chain.slice(0, -1)) addLabel(row, 0, whole);
  descend(view.zoom, 0);
  const levels = largest(spots.map((spot) => spot.level)) + 1;
  const canvas = element("div", { class: "track", role: "none", style: `height:${levels * FRAME_HEIGHT}px` });
  picture.box.replaceChildren(
    replaceAll(
      canvas,
      spots.map((spot) => spot.node),
    ),
  );
  picture.adopt(spots, `${tree.caption} Click a frame to zoom in and see its kernels.`);

  /** @param {number} row */
  const crumb = (row) => element("button", { click: () => changeView({ zoom: row, row: -1 }) }, tree.name[row]);
  replaceAll(byId("trail"), view.zoom ? chain.map(crumb) : []);
}
