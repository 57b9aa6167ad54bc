// The tree that the view asks for, and what the search finds in it.

import { view } from "report/address.js";
import { page } from "report/data.js";
import { sum } from "report/figures.js";

/** @typedef {TreeData & { rows: number[], children: number[][], depth: number[] }} Tree */

/**
 * @typedef {object} Found
 * @property {boolean} active Whether anything is searched for.
 * @property {Set<number>} labels The rows whose name or path matches.
 * @property {Set<number>} kernels The kernels that match, and that the tree has.
 * @property {boolean[]} match By row: whether it or one of its own kernels matches.
 * @property {boolean[]} within By row: whether it is at or below a label that matches.
 * @property {boolean[]} above By row: whether it leads to a match.
 * @property {number} time The time of all that was found, each kernel counted once.
 */

/** @type {Tree} */
export let tree;
/** @type {Found} */
export let found;
/** Whether the tree is shown unfolded only because the search names one instance, such as "layers.17". */
export let isUnfoldedBySearch = false;

/** @type {Map<TreeData, Tree>} */
const prepared = new Map();

/** @param {TreeData} data */
function prepare(data) {
  const rows = data.name.map((_, row) => row);
  /** @type {Tree} */
  const whole = { ...data, rows, children: rows.map(() => []), depth: rows.map(() => 0) };
  whole.time_ns = data.time_ns.map((time) => time / data.mean_of);
  whole.self_ns = data.self_ns.map((time) => time / data.mean_of);
  whole.kernels = data.kernels.map((own) => own.map(([kernel, a, b]) => [kernel, a / data.mean_of, b / data.mean_of]));
  for (const row of rows.slice(1)) {
    whole.children[data.parent[row]].push(row);
    whole.depth[row] = whole.depth[data.parent[row]] + 1;
  }
  prepared.set(data, whole);
  return whole;
}

/**
 * Not every grouping comes in every form, so this narrows the trees down for as long as any is left.
 * @param {boolean} fold
 */
function nearestTree(fold) {
  let trees = page.trees;
  /** @type {((each: TreeData) => boolean)[]} */
  const wishes = [
    (each) => each.by === view.by,
    (each) => each.by === page.start.by,
    (each) => each.basis === view.basis,
    (each) => each.fold === fold,
  ];
  for (const wish of wishes) if (trees.some(wish)) trees = trees.filter(wish);
  return prepared.get(trees[0]) ?? prepare(trees[0]);
}

/** Brings `tree` and `found` up to date with the view. */
export function update() {
  tree = nearestTree(view.fold);
  found = search(tree);
  isUnfoldedBySearch = false;
  const unfolded = found.active && tree.fold ? nearestTree(false) : null;
  if (unfolded?.folded_row) {
    const [foldedRow, inUnfolded] = [unfolded.folded_row, search(unfolded)];
    isUnfoldedBySearch = [...inUnfolded.labels].some((row) => !found.within[foldedRow[row]]);
    if (isUnfoldedBySearch) [tree, found] = [unfolded, inUnfolded];
  }
  // An address may have been edited, or be that of another page.
  if (!(view.zoom in tree.rows)) view.zoom = 0;
  if (!(view.row in tree.rows)) view.row = -1;
}

/**
 * From the root to `row` itself.
 * @param {number} row
 */
export function ancestry(row, of = tree) {
  const chain = [];
  for (let each = row; each >= 0; each = of.parent[each]) chain.push(each);
  return chain.reverse();
}

/** @param {number} row */
export function atOrBelow(row) {
  const rows = [row];
  for (const each of rows) for (const child of tree.children[each]) rows.push(child);
  return rows;
}

/** @param {number} row */
export function pathOf(row, of = tree) {
  const names = ancestry(row, of).map((each) => of.name[each].replaceAll("%", "%25").replaceAll("/", "%2F"));
  return row ? names.slice(1).join("/") : of.name[0];
}

/** @param {Tree} within */
function search(within) {
  const wanted = view.search.trim().toLowerCase();
  /** @type {Found} */
  const result = {
    active: wanted !== "",
    labels: new Set(),
    kernels: new Set(),
    match: [],
    within: [],
    above: [],
    time: 0,
  };
  if (!result.active) return result;
  /** @param {string} text */
  const holds = (text) => text.toLowerCase().includes(wanted);
  const kernelMatches = page.kernels.map((names) => names.some(holds));
  for (const row of within.rows) {
    const parentIsFound = row > 0 && result.within[within.parent[row]];
    const byPath = () => wanted.includes("/") && !parentIsFound && holds(pathOf(row, within));
    const byName = row > 0 && (holds(within.name[row]) || byPath());
    const kernels = within.kernels[row].filter(([kernel]) => kernelMatches[kernel]);
    result.within[row] = byName || parentIsFound;
    result.match[row] = byName || kernels.length > 0;
    if (byName) result.labels.add(row);
    for (const [kernel] of kernels) result.kernels.add(kernel);
    if (!parentIsFound) result.time += byName ? within.time_ns[row] : sum(kernels.map(([, , time]) => time));
    if (!result.match[row]) continue;
    for (let up = within.parent[row]; up >= 0 && !result.above[up]; up = within.parent[up]) result.above[up] = true;
  }
  return result;
}
