// Labels by ranks, as a heat map.

const MOST_RANKS_WITH_FIGURES = 16;

function median(numbers) {
  const inOrder = [...numbers].sort((a, b) => a - b);
  return (inOrder[(inOrder.length - 1) >> 1] + inOrder[inOrder.length >> 1]) / 2;
}

function drawRanks() {
  if (!data.ranks) return;
  const { by, unit, ranks, straggler, rows, table: blocks } = data.ranks;
  const showsFigures = ranks.length <= MOST_RANKS_WITH_FIGURES;
  const cells = ({ row, name, work_ns: work }) => {
    const usual = median(work);
    const cell = (time, at) => {
      const colour = changeColour(usual ? time / usual - 1 : Math.sign(time));
      const attributes = { style: `--colour:${colour}`, title: `Rank ${ranks[at]}: ${duration(time)}` };
      return element("td", attributes, showsFigures ? duration(time) : "");
    };
    return [linkTo({ at: "table", by, fold: true, columns: "ranks", row }, name), ...work.map(cell)];
  };
  const heading = (rank) => element("span", { class: rank === straggler ? "red" : null }, showsFigures ? `Rank ${rank}` : rank);
  const map = table([`Work per ${unit}`, ...ranks.map(heading)], rows.map(cells));
  map.classList.toggle("many", !showsFigures);
  byId("heat-map").replaceChildren(map);
  replaceAll(reveal("ranks", true), blockElements(blocks));
  byId("ranks").querySelector("p").textContent =
    "A rank is one process of the job. Work is kernel time without communication (Comm), which includes waiting for " +
    "other ranks. Red is more than the median rank has in that row, and blue is less." +
    (straggler === null ? "" : ` Rank ${straggler} is the straggler: the others wait for it.`);

  const choice = (rank) => element("option", { value: rank }, `Rank ${rank}`);
  replaceAll(byId("rank"), [element("option", { value: "" }, "All ranks"), ...ranks.map(choice)]).hidden = false;
}
