// The panel with the kernels of the selected row.

const KERNELS_LISTED = 500;

function drawDetails() {
  const row = view.row;
  byId("details").hidden = row < 0;
  document.documentElement.classList.toggle("has-details", row >= 0);
  if (row < 0) return;
  byId("details").querySelector("h2").textContent = row ? pathOf(row) : "The whole trace";
  const remark = tree.remark?.[row] ? [element("p", { class: "red" }, `${tree.remark[row]}.`)] : [];
  replaceAll(byId("details-body"), [...remark, ...(tree.verdict ? kernelsThatCameAndWent(row) : kernelsOf(row))]);
  byId("details-body").scrollTop = 0;
}

// Those that the search has found come first, and then the ones with the most time.
function kernelsOf(row) {
  const totals = new Map();
  for (const [kernel, events, time] of atOrBelow(row).flatMap(ownKernels)) {
    const [eventsSoFar, timeSoFar] = totals.get(kernel) ?? [0, 0];
    totals.set(kernel, [eventsSoFar + events, timeSoFar + time]);
  }
  const isFound = (kernel) => found.kernels.has(kernel);
  const kernels = [...totals].sort(([a, [, aTime]], [b, [, bTime]]) => isFound(b) - isFound(a) || bTime - aTime);
  const cells = ([kernel, [events, time]]) => [
    element("td", { class: isFound(kernel) ? "bold" : null }, kernelName(kernel)),
    duration(time),
    share(time, tree.time_ns[row]),
    duration(time / events),
    count(events),
  ];
  const headings = [counted(kernels.length, "kernel"), "Time", "Of this row", "Per call", "Calls"];
  const more = kernels.length - KERNELS_LISTED;
  const rest = more > 0 ? [element("p", { class: "quiet" }, `Group by kernel for the other ${count(more)}.`)] : [];
  return [table(headings, kernels.slice(0, KERNELS_LISTED).map(cells)), ...rest];
}

function kernelsThatCameAndWent(row) {
  const lines = atOrBelow(row).flatMap((each) =>
    ["came", "went"].flatMap((change) => tree[change][each].map((kernel) => [kernel, change, each])),
  );
  if (!lines.length) return [element("p", {}, "No kernel came or went here.")];
  const cells = ([kernel, change, each]) => [kernelName(kernel), change, each ? tree.name[each] : "(no label)"];
  return [table(["Kernel", "Change", "Label"], lines.slice(0, KERNELS_LISTED).map(cells))];
}
