// Unpacks the data, fills the page and connects its controls.

async function unpackData() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function offer(select, choices, chosen) {
  replaceAll(select, choices.map(([value, text]) => element("option", { value }, text))).value = chosen;
}

// What was last drawn, so that a change redraws no more than it must.
const drawn = { tree: null, row: -1, rank: null };

function drawView() {
  chooseTree();
  search();
  offer(byId("by"), [...new Set(data.trees.map((each) => each.by))].map((by) => [by, by]), tree.by);
  const columnSets = Object.entries(tree.column_sets).filter(([key]) => !key.endsWith("-flat"));
  offer(byId("columns"), columnSets.map(([key, set]) => [key, set.title]), columnSetKey());
  byId("columns-switch").hidden = columnSets.length < 2;
  byId("fold").checked = tree.fold;
  byId("flat").checked = view.flat;
  byId("search").value = view.search;
  byId("rank").value = view.rank;
  if (tree !== drawn.tree) byId("tree").scrollTop = grid.active = 0;
  drawFound();
  drawFlame();
  drawTable();
  drawDetails();
  if (tree !== drawn.tree || view.row !== drawn.row) activateRow(view.row);
  if (data.replays && view.rank !== drawn.rank) drawReplayPlot();
  Object.assign(drawn, { tree, row: view.row, rank: view.rank });
}

function connectControls() {
  const fromTheTop = (changes, options) => {
    byId("tree").scrollTop = 0;
    changeView(changes, options);
  };
  byId("by").onchange = ({ target }) => changeView({ by: target.value, ...NO_ROWS });
  byId("fold").onchange = ({ target }) => changeView({ fold: target.checked, ...NO_ROWS });
  byId("columns").onchange = ({ target }) => changeView({ columns: target.value, sort: "", reverse: false });
  byId("flat").onchange = ({ target }) => fromTheTop({ flat: target.checked, sort: "", reverse: false });
  byId("search").oninput = ({ target }) => fromTheTop({ search: target.value, ...NO_ROWS }, { isSmall: view.search !== "" });
  byId("rank").onchange = ({ target }) => changeView({ rank: target.value });
  byId("expand").onclick = () => changeView({ opening: "all", toggled: "" });
  byId("collapse").onclick = () => changeView({ opening: "none", toggled: "", row: -1 });
  byId("close").onclick = () => {
    changeView({ row: -1 });
    byId("tree").focus({ preventScroll: true });
  };
  byId("flame").onkeydown = flameKey;
  byId("flame").onmouseleave = () => showFlameStatus();
  byId("tree").onkeydown = tableKey;
  byId("tree").onscroll = followScrolling;
  document.onkeydown = (event) => {
    if (event.key === "Escape" && (view.zoom || view.row >= 0)) changeView({ zoom: 0, row: -1 });
  };
  window.onpopstate = () => {
    readAddress();
    drawView();
  };
  window.onresize = drawPictures;
}

// These depend on the window's width.
function drawPictures() {
  if (data.kind === "report") [drawTimelines, drawRoofline, drawReplayPlot].forEach((draw) => draw());
  drawFlame();
}

async function main() {
  data = await unpackData();
  readAddress();
  document.querySelector("main").hidden = false;
  byId("subtitle").textContent = data.subtitle;
  replaceAll(byId("notices"), data.notices.map((text) => element("p", { class: "notice" }, text)));
  byId("fold-switch").hidden = !data.can_fold;
  drawElapsed();
  drawWarnings();
  if (data.kind === "report") {
    [drawCategories, drawFindings, drawBlocks, drawRanks, drawGraphs].forEach((draw) => draw());
  } else {
    byId("by-title").textContent = "Widths as";
    drawKernelChanges();
  }
  drawView();
  drawPictures();
  connectControls();
  goToSection();
}

main();
