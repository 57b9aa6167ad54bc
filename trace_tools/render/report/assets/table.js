// The table of labels. Only the rows in view exist as elements.

const ROW_HEIGHT = 26;
const ROWS_DRAWN = 30;
const ROWS_OPEN_AT_FIRST = 60;
const NAME_HEADING = "Name";
// `listed` are the rows in their order, `active` is the one that the arrow keys are on, and `sharedDepth` is how many
// parts at the start of a flat list's paths are left out because all have them.
const grid = { open: new Set(), listed: [], columns: [], active: 0, sharedDepth: 0 };
const naturally = new Intl.Collator("en", { numeric: true }).compare;

const columnSetKey = () => (view.columns in tree.column_sets ? view.columns : Object.keys(tree.column_sets)[0]);
const columnSet = () => (view.flat && tree.column_sets[`${columnSetKey()}-flat`]) || tree.column_sets[columnSetKey()];

// Cells come as text, such as "8.62 ms", "+12%" or "1,024". This is the number to sort them by.
function magnitude(cell) {
  const [, digits, unit] = cell.replaceAll(",", "").match(/(-?\d+\.?\d*) ?(ns|µs|ms|s\b)?/) ?? [];
  return digits ? Number(digits) * ({ µs: 1e3, ms: 1e6, s: 1e9 }[unit] ?? 1) : -Number.MAX_VALUE;
}

// Rows come with the largest first, and keep that order among equals.
function sorted(rows) {
  const [, cells] = grid.columns.find(([heading]) => heading === view.sort) ?? [];
  const weight = tree.self_ns ?? tree.time_ns;
  let order = view.flat ? (a, b) => weight[b] - weight[a] : () => 0;
  if (view.sort === NAME_HEADING) order = (a, b) => naturally(nameOf(a), nameOf(b));
  else if (cells) order = (a, b) => magnitude(cells[b]) - magnitude(cells[a]) || naturally(cells[a], cells[b]);
  return [...rows].sort(view.reverse ? (a, b) => order(b, a) : order);
}

function openTheLargest() {
  const open = new Set([0]);
  let shown = 1 + tree.children[0].length;
  // Below a kernel or a category come its labels turned over, which are for those who ask.
  if (tree.by === "kernel" || tree.by === "category") return open;
  for (const row of tree.rows.slice(1).sort((a, b) => tree.time_ns[b] - tree.time_ns[a])) {
    if (!open.has(tree.parent[row]) || shown + tree.children[row].length > ROWS_OPEN_AT_FIRST) continue;
    open.add(row);
    shown += tree.children[row].length;
  }
  return open;
}

const toggledRows = () => view.toggled.split(".").filter(Boolean).map(Number);

function openRows() {
  let open;
  if (view.opening === "all") open = new Set(tree.rows);
  else if (view.opening === "none") open = new Set([0]);
  else open = found.active ? new Set(tree.rows.filter((row) => found.above[row])) : openTheLargest();
  for (const row of toggledRows()) if (!open.delete(row)) open.add(row);
  for (const row of ancestry(view.row).slice(0, -1)) open.add(row);
  return open;
}

function toggle(row) {
  // The way to the selected row is always open, so closing it moves the selection up.
  const hidesSelection = ancestry(view.row).slice(0, -1).includes(row);
  const wasOpen = grid.open.has(row);
  if (hidesSelection) view.row = row;
  const toggled = new Set(toggledRows());
  if (openRows().has(row) === wasOpen && !toggled.delete(row)) toggled.add(row);
  changeView({ toggled: [...toggled].join(".") }, { isSmall: true });
}

function listRows() {
  const isFound = (row) => !found.active || found.within[row] || found.match[row];
  if (view.flat) return sorted(tree.rows.slice(1).filter(isFound));
  const listed = [];
  const visit = (row) => {
    listed.push(row);
    if (grid.open.has(row)) sorted(tree.children[row].filter((each) => isFound(each) || found.above[each])).forEach(visit);
  };
  visit(0);
  return listed;
}

function nameOf(row) {
  if (!view.flat) return tree.name[row];
  const isBelowShared = grid.sharedDepth > 0 && tree.depth[row] > grid.sharedDepth;
  return isBelowShared ? `…/${pathOf(row).split("/").slice(grid.sharedDepth).join("/")}` : pathOf(row);
}

function drawTable() {
  grid.columns = columnSet().columns;
  grid.open = openRows();
  grid.sharedDepth = 0;
  for (let row = 0; tree.children[row].length === 1; row = tree.children[row][0]) grid.sharedDepth += 1;
  grid.listed = listRows();
  if (!grid.listed.includes(grid.active)) grid.active = grid.listed[0];
  byId("tree").style.setProperty("--columns", grid.columns.length);
  byId("tree-rows").style.height = `${grid.listed.length * ROW_HEIGHT}px`;
  const flatShare = view.flat && columnSetKey() === "time" ? " Self and Share leave out the labels below it." : "";
  byId("caption").textContent = `${columnSet().caption.replace(/\.?$/, ".")}${flatShare} Click a row for its kernels.`;
  drawHeadings();
  drawRows();
}

function drawHeadings() {
  const focused = byId("tree-head").contains(document.activeElement) && document.activeElement.textContent;
  const heading = (text) => {
    const direction = (text === NAME_HEADING) === view.reverse ? "descending" : "ascending";
    const sort = () => changeView({ sort: text, reverse: view.sort === text && !view.reverse });
    const attributes = { role: "columnheader", "aria-sort": text === view.sort ? direction : null };
    return element("div", attributes, element("button", { onclick: sort }, text));
  };
  replaceAll(byId("tree-head"), [NAME_HEADING, ...grid.columns.map(([text]) => text)].map(heading));
  [...byId("tree-head").querySelectorAll("button")].find((button) => button.textContent === focused)?.focus();
}

function drawRows() {
  byId("tree-rows").replaceChildren();
  followScrolling();
  byId("tree").setAttribute("aria-activedescendant", `row-${grid.active}`);
}

// A row that stays in view keeps its element. A new one would lose the reader's selected text, or a click under way.
function followScrolling() {
  const box = byId("tree-rows");
  const first = Math.max(0, Math.floor(byId("tree").scrollTop / ROW_HEIGHT) - 5);
  const rows = grid.listed.slice(first, first + ROWS_DRAWN);
  const ids = rows.map((row) => `row-${row}`);
  for (const node of [...box.children]) if (!ids.includes(node.id)) node.remove();
  rows.forEach((row, offset) => {
    const inItsPlace = box.children.item(offset);
    if (inItsPlace?.id !== ids[offset]) box.insertBefore(rowElement(row, first + offset), inItsPlace);
  });
}

function nameCell(row, opens) {
  const onToggle = (event) => {
    event.stopPropagation();
    toggle(row);
  };
  const arrow = element("span", { class: "toggle", onclick: opens ? onToggle : null }, opens ? (grid.open.has(row) ? "▾" : "▸") : "");
  const instances = tree.instances?.[row] > 1 && tree.name[row].includes("*");
  const indent = `min(${16 * tree.depth[row]}px, ${1.2 * tree.depth[row]}vw, 20vw)`;
  return element(
    "div",
    { role: "gridcell", style: view.flat ? null : `padding-left:${indent}`, title: pathOf(row) },
    ...(view.flat ? [cutAtTheStart(nameOf(row))] : [arrow, cutInTheMiddle(nameOf(row), { class: "name" })]),
    instances ? element("span", { class: "badge" }, `×${tree.instances[row]}`) : "",
    tree.remark?.[row] ? element("span", { class: "badge red", title: tree.remark[row] }, "one stands out") : "",
  );
}

function rowElement(row, place) {
  const opens = !view.flat && tree.children[row].length > 0;
  const attributes = {
    id: `row-${row}`,
    class: ["row", found.match[row] && "match", row === grid.active && "active"].filter(Boolean).join(" "),
    role: "row",
    "aria-level": view.flat ? null : tree.depth[row] + 1,
    "aria-expanded": opens ? grid.open.has(row) : null,
    "aria-selected": row === view.row,
    style: `top:${place * ROW_HEIGHT}px`,
    onclick: () => selectRow(row),
  };
  const cell = ([, cells]) => element("div", { role: "gridcell", class: tree.verdict?.[row] ?? null }, cells[row]);
  return element("div", attributes, nameCell(row, opens), ...grid.columns.map(cell));
}

function selectRow(row) {
  changeView({ row });
  activateRow(row);
  byId(`row-${row}`).firstChild.scrollIntoView({ block: "nearest", inline: "nearest" });
}

// Puts the arrow keys on a row, and scrolls the table just far enough to show it below the headings.
function activateRow(row) {
  const [box, top] = [byId("tree"), grid.listed.indexOf(row) * ROW_HEIGHT];
  if (top < 0) return;
  grid.active = row;
  box.scrollTop = Math.min(top, Math.max(box.scrollTop, top + 2 * ROW_HEIGHT - box.clientHeight));
  drawRows();
}

// The keys of a file tree: up and down move, right opens, left closes or goes to the parent, and Enter selects.
function tableKey(event) {
  const row = grid.active;
  if (event.target !== byId("tree") || row === undefined || event.altKey) return;
  const moveBy = (places) => {
    const place = Math.min(Math.max(grid.listed.indexOf(row) + places, 0), grid.listed.length - 1);
    activateRow(grid.listed[place]);
    byId(`row-${grid.active}`).firstChild.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  const [opens, isOpen] = [tree.children[row].length > 0, grid.open.has(row)];
  const sideways = {
    ArrowRight: () => opens && (isOpen ? moveBy(1) : toggle(row)),
    ArrowLeft: () => (opens && isOpen ? toggle(row) : activateRow(tree.parent[row])),
  };
  const action = {
    ArrowDown: () => moveBy(1),
    ArrowUp: () => moveBy(-1),
    PageDown: () => moveBy(14),
    PageUp: () => moveBy(-14),
    Home: () => moveBy(-Infinity),
    End: () => moveBy(Infinity),
    Enter: () => selectRow(row),
    " ": () => selectRow(row),
    ...(view.flat ? {} : sideways),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}
