// The parts of the page that no view changes: the terminal's sentences and tables, the bars, findings and warnings.

import { linkTo } from "report/address.js";
import { changeColour, colourKey, solidColour } from "report/colours.js";
import { page } from "report/data.js";
import { byId, element, kernelName, show, table } from "report/dom.js";
import { counted, duration, median, share, sum } from "report/figures.js";

const MOST_RANKS_WITH_FIGURES = 16;
/** A rank that differs from the others by less than this share of a step holds nobody up. */
const LEAST_EXCESS = 0.02;

/**
 * Commands stand between backticks.
 * @param {string} text
 */
const withCode = (text) =>
  text.split(/`(graphlabel [^`]*)`/).map((part, index) => (index % 2 ? element("code", {}, part) : part));

/** @param {Sentence} sentence */
export const sentenceElement = ({ text, style, view }) =>
  element("p", { class: style }, ...withCode(text), ...(view ? [" ", linkTo(view, "Show me")] : []));

/**
 * A link can mark any sentence or cell. Their ids count blocks, rows and cells, as in "ranks.0.7.2".
 * @param {string} part
 * @param {Block[]} blocks
 */
function partElements(part, blocks) {
  return blocks.map((block, number) => {
    if ("text" in block) return Object.assign(sentenceElement(block), { id: `${part}.${number}` });
    const rows = block.rows.map(({ name, cells, depth, style, view, full }, row) => [
      element(
        "td",
        { class: style, style: `--depth:${depth}` },
        view ? linkTo(view, name) : kernelName(name, full ?? name),
      ),
      ...cells.map((text, cell) => element("td", { class: style, id: `${part}.${number}.${row}.${cell}` }, text)),
    ]);
    const whole = table(block.headings, rows);
    return block.closed ? element("details", {}, element("summary", {}, block.closed), whole) : whole;
  });
}

/**
 * @param {Bar["parts"]} parts
 * @param {number} scale The time that the whole width stands for.
 */
function barElement(parts, scale) {
  const pieces = parts.map(([name, time]) =>
    element("span", { title: name, style: `width:${(100 * time) / scale}%;background:${solidColour(name)}` }),
  );
  return element("div", { class: "bar" }, ...pieces);
}

/** @param {Bar} bar */
function elapsedBar({ name, elapsed_ns: elapsed, parts, scale_ns: scale }) {
  const keys = parts
    .filter(([, time]) => time)
    .map(([part, time]) => element("span", {}, colourKey(solidColour(part)), `${part} ${duration(time)}`));
  const title = element("b", {}, `${name}: ${duration(elapsed)}`);
  return element(
    "div",
    { class: "bar-row" },
    barElement(parts, scale),
    element("div", { class: "keys" }, title, ...keys),
  );
}

function categoryBar() {
  const whole = sum(page.categories.map((category) => category.time_ns));
  const keys = page.categories.map(({ name, time_ns: time, view }) =>
    element("span", {}, colourKey(solidColour(name)), linkTo(view, name), ` ${share(time, whole)}`),
  );
  const bar = barElement(
    page.categories.map((category) => [category.name, category.time_ns]),
    whole,
  );
  return whole ? [bar, element("div", { class: "keys" }, ...keys)] : [];
}

/** @param {Page["findings"][0]} finding */
const findingItem = ({ message, advice, view }) =>
  element(
    "li",
    {},
    element("span", {}, ...withCode(message)),
    " ",
    linkTo(view, "Show me"),
    advice ? element("div", { class: "quiet" }, ...withCode(advice)) : "",
  );

/** @param {Page["warnings"][0]} warning */
function warningItem({ code, meaning, advice }) {
  const summary = element("summary", {}, "For whoever recorded it");
  const details = element("details", {}, summary, element("code", {}, code), ": ", ...withCode(advice));
  return element("li", {}, element("span", {}, meaning), details);
}

/** @param {HeatMap} map */
function heatMap({ heading, ranks, straggler, rows }) {
  const showsFigures = ranks.length <= MOST_RANKS_WITH_FIGURES;
  // All rows share one scale, a step's kernel time, so that the strongest colour is where the most is at stake.
  const whole = sum(rows.filter((row, index) => !index || row.is_wait).map((row) => median(row.times_ns))) || 1;
  const lines = rows.map(({ name, view, is_wait: isWait, times_ns: times }) => {
    const usual = median(times);
    const cells = times.map((time, at) => {
      const excess = (isWait ? usual - time : time - usual) / whole;
      // Waits scatter, so a short one means something only on the rank that the others wait for.
      const stands = excess >= LEAST_EXCESS && (!isWait || ranks[at] === straggler);
      const colour = stands ? changeColour(excess) : "transparent";
      const attributes = { style: `--colour:${colour}`, title: `Rank ${ranks[at]}: ${duration(time)}` };
      return element("td", attributes, showsFigures ? duration(time) : "");
    });
    return [view ? linkTo(view, name) : name, ...cells];
  });
  const headings = ranks.map((rank) =>
    element("span", { class: rank === straggler ? "red" : null }, `${showsFigures ? "Rank " : ""}${rank}`),
  );
  const map = table([heading, ...headings], lines);
  map.classList.toggle("many", !showsFigures);
  return map;
}

export function drawOverview() {
  byId("subtitle").textContent = page.subtitle;
  show(
    "notices",
    page.notices.map((text) => element("p", { class: "notice" }, ...withCode(text))),
  );
  for (const [part, blocks] of Object.entries(page.parts)) show(part, partElements(part, blocks));
  show("bars", page.bars.map(elapsedBar));
  show("category-bar", categoryBar());
  show("finding-list", page.findings.map(findingItem));
  show("warning-list", page.warnings.map(warningItem));
  show("heat-map", page.heat_map ? [heatMap(page.heat_map)] : []);
  const toWarnings = `${counted(page.warnings.length, "thing")} to keep in mind`;
  show("to-warnings", page.warnings.length ? [linkTo({ at: "warnings" }, toWarnings)] : []);
}
