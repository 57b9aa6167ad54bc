// Fills the page, connects its controls, and draws it again when the view changes.

import { changeView, followAddress, NO_ROWS, view } from "report/address.js";
import { page, unpack } from "report/data.js";
import { drawDetails } from "report/details.js";
import { byId, inputById, offer, replaceAll } from "report/dom.js";
import { counted, duration, share } from "report/figures.js";
import { drawFlame, ignoreSecondClicks } from "report/flame.js";
import { found, isUnfoldedBySearch, tree, update } from "report/model.js";
import { drawOverview, sentenceElement } from "report/overview.js";
import { arrive, place } from "report/place.js";
import { colourTables, drawReplayPlot, drawRoofline } from "report/plots.js";
import { columnSet, selection } from "report/rows.js";
import { activateRow, connectTable, drawTable, scrollTable } from "report/table.js";
import { drawTimelines } from "report/timeline.js";

/** @type {Map<() => void, unknown[]>} What each part was last drawn from. */
const drawnFrom = new Map();
/** The flame graph or the table, whichever had the focus last. It gets it back when the focused element goes. */
let picker = byId("tree");

/**
 * Calls `draw` unless it was last called for the same `inputs`.
 * @param {() => void} draw
 * @param {unknown[]} inputs
 */
function whenChanged(draw, ...inputs) {
  const last = drawnFrom.get(draw);
  drawnFrom.set(draw, inputs);
  if (!last || inputs.some((input, index) => input !== last[index])) draw();
}

/** @type {(values: string[]) => [string, string][]} */
const choicesOf = (values) => [...new Set(values)].map((value) => [value, value]);

function drawControls() {
  const alike = page.trees.filter((each) => each.by === tree.by);
  offer("by", choicesOf(page.trees.map((each) => each.by)), tree.by);
  offer("basis", choicesOf(alike.map((each) => each.basis)), tree.basis);
  offer(
    "columns",
    tree.column_sets.filter((set) => !set.flat).map((set) => [set.key, set.title]),
    columnSet().key,
  );
  byId("fold-switch").hidden = !alike.some((each) => each.basis === tree.basis && each.fold !== tree.fold);
  Object.assign(inputById("fold"), { checked: tree.fold, disabled: isUnfoldedBySearch });
  replaceAll(byId("notes"), [sentenceElement({ text: tree.notes, style: "quiet" })]);
  inputById("flat").checked = view.flat;
  if (inputById("search").value !== view.search) inputById("search").value = view.search;
}

function drawFound() {
  // Under "kernel", the rows are the kernels.
  const labels = [...found.labels].filter((row) => tree.by !== "kernel" || tree.depth[row] > 1).length;
  const what = [labels && counted(labels, "label"), found.kernels.size && counted(found.kernels.size, "kernel")];
  const time =
    found.time && !tree.diff ? `: ${duration(found.time)} ${tree.basis} (${share(found.time, tree.time_ns[0])})` : "";
  const note = isUnfoldedBySearch ? ". Repeated labels are unfolded to show it." : "";
  byId("found").textContent = `Found ${what.filter(Boolean).join(" and ") || "nothing"}${time}${note}`;
  byId("found").hidden = !found.active;
}

function drawMark() {
  document.querySelector(".marked:not([role=gridcell])")?.classList.remove("marked");
  document.getElementById(view.mark)?.classList.add("marked");
}

const startAtTheTop = () => scrollTable(0);
const showSelection = () => activateRow(view.row);

function draw() {
  const focused = document.activeElement;
  update();
  drawControls();
  drawFound();
  drawMark();
  drawTable();
  whenChanged(startAtTheTop, tree, view.search, view.flat);
  whenChanged(showSelection, tree, view.row);
  whenChanged(drawFlame, tree, view.zoom, view.search);
  whenChanged(drawDetails, tree, view.row, view.search);
  whenChanged(drawReplayPlot, view.rank);
  if (focused && (!focused.isConnected || focused.closest("[hidden]"))) picker.focus({ preventScroll: true });
}

function connectControls() {
  const unsorted = { sort: "", reverse: false };
  /** @type {Record<string, (control: HTMLInputElement) => Partial<View>>} */
  const changes = {
    by: ({ value }) => ({ by: value, ...NO_ROWS }),
    basis: ({ value }) => ({ basis: value, ...(tree.diff ? {} : NO_ROWS) }),
    fold: ({ checked }) => ({ fold: checked, ...NO_ROWS }),
    columns: ({ value }) => ({ columns: value, cell: "", ...unsorted }),
    flat: ({ checked }) => ({ flat: checked, ...unsorted }),
    rank: ({ value }) => ({ rank: value }),
  };
  for (const [id, change] of Object.entries(changes)) byId(id).onchange = () => changeView(change(inputById(id)));
  const search = inputById("search");
  search.oninput = () => changeView({ search: search.value, ...NO_ROWS }, { isSmall: view.search !== "" });
  byId("expand").onclick = () => changeView({ opening: "all", toggled: "" });
  byId("collapse").onclick = () => changeView({ opening: "none", toggled: "", row: -1 });
  byId("close").onclick = () => changeView(selection(-1));
  for (const id of ["flame", "tree"]) {
    byId(id).onfocus = () => {
      picker = byId(id);
    };
  }
  document.onkeydown = (event) => {
    if (event.key === "Escape" && (view.zoom || view.row >= 0)) changeView({ zoom: 0, ...selection(-1) });
  };
}

/** The pictures depend on the window's width. A phone changes the height whenever its address bar slides away. */
const drawPictures = () => {
  for (const each of [drawTimelines, drawRoofline, drawReplayPlot, drawFlame]) each();
};

async function main() {
  await unpack();
  byId("main").hidden = false;
  drawOverview();
  colourTables();
  drawTimelines();
  drawRoofline();
  connectControls();
  connectTable();
  ignoreSecondClicks();
  // Two runs that cannot be compared have sentences and nothing else.
  byId("labels").hidden = !page.trees.length;
  followAddress({ draw: page.trees.length ? draw : drawMark, place, arrive });
  if (!page.trees.length) return;
  drawnFrom.set(drawPictures, [innerWidth]);
  addEventListener("resize", () => whenChanged(drawPictures, innerWidth));
}

main();
