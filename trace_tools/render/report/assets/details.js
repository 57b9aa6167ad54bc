// The panel with the kernels of the selected row.

import { view } from "report/address.js";
import { page } from "report/data.js";
import { byId, element, kernelName, replaceAll, table } from "report/dom.js";
import { count, counted, duration, share } from "report/figures.js";
import { atOrBelow, found, pathOf, tree } from "report/model.js";
import { sentenceElement } from "report/overview.js";

const KERNELS_LISTED = 500;

/**
 * The two figures of each kernel at or below a row, summed.
 * @param {number} row
 */
function kernelsOf(row) {
  /** @type {Map<number, [number, number]>} */
  const totals = new Map();
  for (const [kernel, first, second] of atOrBelow(row).flatMap((each) => tree.kernels[each])) {
    const soFar = totals.get(kernel) ?? [0, 0];
    totals.set(kernel, [soFar[0] + first, soFar[1] + second]);
  }
  return [...totals];
}

/** @typedef {{ headings: string[], weight: (figures: number[]) => number, cells: (figures: number[]) => string[] }} Layout */

/** @type {Layout} */
const OF_A_DIFF = {
  headings: ["Before", "After", "Change"],
  weight: ([before, after]) => Math.abs(after - before),
  cells([before, after]) {
    const percent = `${after < before ? "" : "+"}${((100 * (after - before)) / before).toFixed(1)}%`;
    return [
      before ? duration(before) : "-",
      after ? duration(after) : "-",
      !before ? "came" : after ? percent : "went",
    ];
  },
};

/** @type {Layout} */
const OF_A_REPORT = {
  headings: ["Time", "Of this row", "Per call", "Calls"],
  weight: ([, time]) => time,
  cells: ([events, time]) => [
    duration(time),
    share(time, tree.time_ns[view.row]),
    duration(time / events),
    count(events),
  ],
};

export function drawDetails() {
  const row = view.row;
  byId("details").hidden = row < 0;
  document.documentElement.classList.toggle("has-details", row >= 0);
  if (row < 0) return;
  const { headings, weight, cells } = tree.diff ? OF_A_DIFF : OF_A_REPORT;
  /** @param {number} kernel */
  const isFound = (kernel) => Number(found.kernels.has(kernel));
  // Those that the search has found come first.
  const kernels = kernelsOf(row).sort((a, b) => isFound(b[0]) - isFound(a[0]) || weight(b[1]) - weight(a[1]));
  const lines = kernels
    .slice(0, KERNELS_LISTED)
    .map(([kernel, figures]) => [
      element("td", { class: isFound(kernel) ? "bold" : null }, kernelName(...page.kernels[kernel])),
      ...cells(figures),
    ]);
  const [remark, more] = [tree.remarks?.[row], kernels.length - KERNELS_LISTED];
  byId("details-title").textContent = pathOf(row);
  replaceAll(byId("details-body"), [
    remark ? sentenceElement(remark) : "",
    table([counted(kernels.length, "kernel") + (tree.diff ? "" : `, ${tree.basis}`), ...headings], lines),
    more > 0 ? element("p", { class: "quiet" }, `Group by kernel for the other ${count(more)}.`) : "",
  ]).scrollTop = 0;
}
