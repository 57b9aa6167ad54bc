// Which rows the table of labels lists, in what order, and with which columns.

import { changeView, view } from "report/address.js";
import { ancestry, found, pathOf, tree } from "report/model.js";

export const NAME_HEADING = "Name";
/** As many as the table has room for, so that no row at the top of the tree is out of sight at first. */
const ROWS_OPEN_AT_FIRST = 22;
const naturally = new Intl.Collator("en", { numeric: true }).compare;

export function columnSet() {
  const { key } = tree.column_sets.find((set) => set.key === view.columns) ?? tree.column_sets[0];
  const forms = tree.column_sets.filter((set) => set.key === key);
  return forms.find((set) => set.flat === view.flat) ?? forms[0];
}

/**
 * In a flat list a row goes by its path, less the parts at the start that all paths share.
 * @param {number} row
 */
export function nameOf(row) {
  if (!view.flat) return tree.name[row];
  let shared = 0;
  for (let each = 0; tree.children[each].length === 1; each = tree.children[each][0]) shared += 1;
  return shared > 0 && tree.depth[row] > shared ? `…/${pathOf(row).split("/").slice(shared).join("/")}` : pathOf(row);
}

/**
 * Figures sort with the largest first, and words in the alphabet's order. An empty cell is last either way.
 * @returns {(a: number, b: number) => number}
 */
function order() {
  const direction = view.reverse ? -1 : 1;
  if (view.sort === NAME_HEADING) return (a, b) => direction * naturally(nameOf(a), nameOf(b));
  const column = columnSet().columns.find(({ heading }) => heading === view.sort);
  if (!column) return view.flat ? (a, b) => tree.self_ns[b] - tree.self_ns[a] : () => 0;
  const { cells, values } = column;
  if (!values) return (a, b) => Number(!cells[a]) - Number(!cells[b]) || direction * naturally(cells[a], cells[b]);
  return (a, b) =>
    Number(values[a] === null) - Number(values[b] === null) || direction * ((values[b] ?? 0) - (values[a] ?? 0));
}

/** Whether the table is sorted with the least first. */
export function isAscending() {
  const hasFigures = columnSet().columns.some(({ heading, values }) => heading === view.sort && values);
  return hasFigures === view.reverse;
}

function openTheLargest() {
  const open = new Set([0]);
  // Below a kernel or a category come its labels from the inside out, which are for those who ask.
  if (tree.by === "kernel" || tree.by === "category") return open;
  let shown = 1 + tree.children[0].length;
  for (const row of tree.rows.slice(1).sort((a, b) => tree.time_ns[b] - tree.time_ns[a])) {
    if (!open.has(tree.parent[row]) || shown + tree.children[row].length > ROWS_OPEN_AT_FIRST) continue;
    open.add(row);
    shown += tree.children[row].length;
  }
  return open;
}

const toggledRows = () => new Set(view.toggled.split(".").filter(Boolean).map(Number));

/** The way to the selected row is always open. */
export function openRows(selected = view.row) {
  let open = new Set([0]);
  if (view.opening === "all") open = new Set(tree.rows);
  else if (view.opening !== "none")
    open = found.active ? new Set(tree.rows.filter((row) => found.above[row])) : openTheLargest();
  for (const row of toggledRows()) if (!open.delete(row)) open.add(row);
  for (const row of ancestry(selected).slice(0, -1)) open.add(row);
  return open;
}

/**
 * Opens a closed row, or closes an open one. If that hides the selected row, the selection moves up to this one.
 * @param {number} row
 */
export function toggle(row) {
  const selected = ancestry(view.row).slice(0, -1).includes(row) ? row : view.row;
  const toggled = toggledRows();
  if (openRows(selected).has(row) === openRows().has(row) && !toggled.delete(row)) toggled.add(row);
  changeView({ row: selected, toggled: [...toggled].join(".") }, { isSmall: true });
}

/**
 * Rows that were open only because they led to the selected one stay open, so that a click moves nothing.
 * @param {number} row -1 for none.
 * @returns {Partial<View>}
 */
export function selection(row) {
  const [stillOpen, toggled] = [openRows(-1), toggledRows()];
  for (const each of ancestry(view.row).slice(0, -1))
    if (!stillOpen.has(each) && !toggled.delete(each)) toggled.add(each);
  return { row, cell: "", toggled: [...toggled].join(".") };
}

/** @param {Set<number>} open */
export function listRows(open) {
  const compare = order();
  /** @param {number} row */
  const isFound = (row) => !found.active || found.within[row] || found.match[row];
  if (view.flat) return tree.rows.slice(1).filter(isFound).sort(compare);
  const [listed, waiting] = [/** @type {number[]} */ ([]), [0]];
  for (let row = waiting.pop(); row !== undefined; row = waiting.pop()) {
    listed.push(row);
    const children = open.has(row) ? tree.children[row].filter((each) => isFound(each) || found.above[each]) : [];
    for (const child of children.sort(compare).reverse()) waiting.push(child);
  }
  return listed;
}
