// The table of labels. Only the rows in view exist as elements, and each keeps its element for as long as it can: a
// new one would lose the text that the reader has selected in it.

import { changeView, view } from "report/address.js";
import { byId, cutAtTheStart, cutInTheMiddle, element, replaceAll } from "report/dom.js";
import { found, pathOf, tree } from "report/model.js";
import { columnSet, isAscending, listRows, NAME_HEADING, nameOf, openRows, selection, toggle } from "report/rows.js";

const ROWS_DRAWN = 36;
const DOUBLE_CLICK_MS = 300;
const box = byId("tree");
const body = byId("tree-rows");

let open = new Set([0]);
/** @type {number[]} */
let listed = [];
/** The row that the arrow keys are on. */
let active = 0;
let waitingClick = 0;
/** @type {{ set: ColumnSet | null, flat: boolean }} What the elements that exist were made for. */
let made = { set: null, flat: false };

/** On a narrow screen a row has two lines. The style sheet decides that. */
const rowHeight = () => Number.parseFloat(getComputedStyle(box).getPropertyValue("--row"));

export const rowsScrolled = () => Math.round(box.scrollTop / rowHeight());

/** @param {number} rows */
export function scrollTable(rows) {
  box.scrollTop = rows * rowHeight();
  drawRows();
}

export function drawTable() {
  const set = columnSet();
  open = openRows();
  listed = listRows(open);
  if (!listed.includes(active)) active = listed[0] ?? -1;
  if (set !== made.set || view.flat !== made.flat) {
    made = { set, flat: view.flat };
    body.replaceChildren();
    replaceAll(byId("tree-head"), [NAME_HEADING, ...set.columns.map((column) => column.heading)].map(headingElement));
    byId("caption").textContent = `${set.caption} Click a row for its kernels.`;
  }
  for (const heading of byId("tree-head").children) {
    if (heading.textContent === view.sort)
      heading.setAttribute("aria-sort", isAscending() ? "ascending" : "descending");
    else heading.removeAttribute("aria-sort");
  }
  box.style.setProperty("--columns", String(set.columns.length));
  box.setAttribute("aria-rowcount", String(listed.length + 1));
  body.style.height = `calc(${listed.length} * var(--row))`;
  drawRows();
}

/** @param {string} text */
function headingElement(text) {
  const click = () => changeView({ sort: text, reverse: view.sort === text && !view.reverse });
  return element("div", { role: "columnheader" }, element("button", { click }, text));
}

function drawRows() {
  const first = Math.max(0, Math.min(rowsScrolled() - 5, listed.length - ROWS_DRAWN));
  const rows = listed.slice(first, first + ROWS_DRAWN);
  const ids = rows.map((row) => `row-${row}`);
  for (const node of [...body.children]) if (!ids.includes(node.id)) node.remove();
  rows.forEach((row, offset) => {
    const node = document.getElementById(ids[offset]) ?? rowElement(row);
    if (node !== body.children.item(offset)) body.insertBefore(node, body.children.item(offset));
    showState(node, row, first + offset);
  });
  box.setAttribute("aria-activedescendant", `row-${active}`);
}

/** @param {number} row */
const canOpen = (row) => !view.flat && tree.children[row].length > 0;

/** @param {number} row */
function rowElement(row) {
  /** @param {MouseEvent} event */
  const click = (event) => {
    clearTimeout(waitingClick);
    // A drag that selects text ends in a click too.
    if (event.detail > 1 || !getSelection()?.isCollapsed) return;
    if (event.target instanceof Element && event.target.matches("[aria-expanded] .toggle")) toggle(row);
    // Low in the window, the panel of kernels would open under the second half of a double click on a word.
    else if (view.row < 0 && event.clientY > 0.55 * innerHeight)
      waitingClick = setTimeout(select, DOUBLE_CLICK_MS, row);
    else select(row);
  };
  const instances = tree.name[row].includes("*") ? (tree.instances?.[row] ?? 0) : 0;
  const remark = tree.remarks?.[row];
  const name = element(
    "div",
    { role: "gridcell", style: `--depth:${view.flat ? 0 : tree.depth[row]}`, title: pathOf(row) },
    ...(view.flat
      ? [cutAtTheStart(nameOf(row))]
      : [element("span", { class: "toggle" }), cutInTheMiddle(nameOf(row), true)]),
    instances > 1 ? element("span", { class: "badge" }, `×${instances}`) : "",
    remark ? element("span", { class: "badge stands-out", title: remark.text }) : "",
  );
  const look = tree.diff?.verdict[row] ?? null;
  const cells = columnSet().columns.map((column) =>
    element("div", { role: "gridcell", class: look }, column.cells[row]),
  );
  const level = view.flat ? null : tree.depth[row] + 1;
  return element("div", { id: `row-${row}`, class: "row", role: "row", "aria-level": level, click }, name, ...cells);
}

/** @type {(node: HTMLElement, row: number, place: number) => void} */
function showState(node, row, place) {
  node.style.top = `calc(${place} * var(--row))`;
  node.classList.toggle("match", Boolean(found.match[row]));
  node.classList.toggle("active", row === active);
  node.setAttribute("aria-rowindex", String(place + 2));
  node.setAttribute("aria-selected", String(row === view.row));
  if (canOpen(row)) node.setAttribute("aria-expanded", String(open.has(row)));
  columnSet().columns.forEach(({ heading }, index) => {
    node.children[index + 1].classList.toggle("marked", row === view.row && heading === view.cell);
  });
}

/** @param {number} row */
function select(row) {
  changeView(selection(row));
  moveTo(row);
}

/**
 * Puts the arrow keys on a row, and scrolls the table just far enough to show it below the headings.
 * @param {number} row
 */
export function activateRow(row) {
  const top = listed.indexOf(row) * rowHeight();
  if (top < 0) return;
  active = row;
  const room = box.clientHeight - byId("tree-head").offsetHeight - rowHeight();
  box.scrollTop = Math.min(top, Math.max(box.scrollTop, top - room));
  drawRows();
}

/**
 * The same, and scrolls the window too.
 * @param {number} row
 */
function moveTo(row) {
  activateRow(row);
  document
    .getElementById(`row-${row}`)
    ?.querySelector(".name")
    ?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/**
 * The keys of a file tree: up and down move, right opens, left closes or goes to the parent, and Enter selects.
 * @param {KeyboardEvent} event
 */
function press(event) {
  if (event.target !== box || active < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
  /** @param {number} places */
  const moveBy = (places) => moveTo(listed[Math.min(Math.max(listed.indexOf(active) + places, 0), listed.length - 1)]);
  const actions = new Map([
    ["ArrowDown", () => moveBy(1)],
    ["ArrowUp", () => moveBy(-1)],
    ["PageDown", () => moveBy(14)],
    ["PageUp", () => moveBy(-14)],
    ["Home", () => moveBy(-Infinity)],
    ["End", () => moveBy(Infinity)],
    ["Enter", () => select(active)],
    [" ", () => select(active)],
  ]);
  if (!view.flat) {
    const isOpen = canOpen(active) && open.has(active);
    actions.set("ArrowRight", () => (isOpen ? moveBy(1) : canOpen(active) && toggle(active)));
    actions.set("ArrowLeft", () => (isOpen ? toggle(active) : moveTo(tree.parent[active])));
  }
  if (!actions.has(event.key)) return;
  event.preventDefault();
  actions.get(event.key)?.();
}

/**
 * Several cells are copied as a spreadsheet wants them, with tabs between them. The browser would give a line to
 * each, and to each half of a name.
 * @param {ClipboardEvent} event
 */
function copy(event) {
  const selected = getSelection();
  const range = selected?.rangeCount ? selected.getRangeAt(0) : null;
  if (!range || !box.contains(range.commonAncestorContainer)) return;
  const lines = [...box.querySelectorAll(".row")]
    .map((row) => [...row.children].filter((cell) => range.intersectsNode(cell)))
    .filter((cells) => cells.length);
  const text = lines.map((cells) => cells.map((cell) => (cell.querySelector(".name") ?? cell).textContent).join("\t"));
  event.clipboardData?.setData("text/plain", lines.flat().length > 1 ? text.join("\n") : range.toString());
  event.preventDefault();
}

export function connectTable() {
  box.addEventListener("keydown", press);
  box.addEventListener("scroll", drawRows);
  addEventListener("resize", drawRows);
  document.addEventListener("copy", copy);
}
