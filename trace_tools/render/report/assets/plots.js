// The plot of replays and the roofline.

import { view } from "report/address.js";
import { colourKey, seriesColour } from "report/colours.js";
import { page } from "report/data.js";
import { byId, offer, replaceAll, svgElement } from "report/dom.js";
import { count, duration, largest, roundStep, smallest, threeDigits, ticks } from "report/figures.js";
import { Picture } from "report/picture.js";

/** @typedef {{ left: number, right: number, top: number, bottom: number }} Area */
/** @typedef {[position: number, text: string][]} Marks */

const NAMED_POINTS = 12;
const LINE_HEIGHT = 18;
const replayPlot = new Picture("replay-plot");
const rooflinePlot = new Picture("roofline-plot");

/** @type {(plot: Picture, rightMargin: number) => Area} */
const areaOf = ({ box }, rightMargin) => ({
  left: 62,
  right: box.clientWidth - rightMargin,
  top: 22,
  bottom: box.clientHeight - 38,
});

/** @type {(x: number, y: number, anchor: string, text: string) => Element} */
const plotText = (x, y, anchor, text) => svgElement("text", { x, y, "text-anchor": anchor }, text);

/** @type {(area: Area, rows: Marks, columns: Marks, title: string) => Element[]} */
const axes = (area, rows, columns, title) => [
  ...rows.flatMap(([y, text]) => [
    svgElement("line", { x1: area.left, x2: area.right, y1: y, y2: y }),
    plotText(area.left - 8, y + 4, "end", text),
  ]),
  ...columns.map(([x, text]) => plotText(x, area.bottom + 17, "middle", text)),
  plotText((area.left + area.right) / 2, area.bottom + 34, "middle", title),
];

/** The tables below the plots are their keys. */
export function colourTables() {
  for (const id of ["graphs", "shapes"]) {
    byId(id)
      .querySelectorAll("td:first-child")
      .forEach((cell, index) => {
        cell.prepend(colourKey(seriesColour(index)));
      });
  }
}

export function drawReplayPlot() {
  const { graphs = [], series = [] } = page.replays ?? {};
  const ranks = [...new Set(series.map((one) => String(one.rank)))];
  const rank = ranks.includes(view.rank) ? view.rank : "";
  /** @type {[string, string][]} */
  const choices = ranks.length > 1 ? ranks.map((each) => [each, each]) : [];
  offer("rank", [["", "all"], ...choices], rank);
  const points = series
    .filter((one) => !rank || String(one.rank) === rank)
    .flatMap((one) =>
      one.number.map((number, at) => {
        const [span, partial] = [one.duration[at], one.partial[at]];
        return { graph: one.graph, where: ranks.length > 1 ? ` on rank ${one.rank}` : "", number, span, partial };
      }),
    );
  replayPlot.box.parentElement?.toggleAttribute("hidden", points.length < 2);
  if (points.length < 2) return;
  const area = areaOf(replayPlot, 20);
  const [first, last] = [smallest, largest].map((extreme) => extreme(points.map((point) => point.number)));
  const levels = ticks(largest(points.map((point) => point.span)), 4);
  /** @param {number} number */
  const x = (number) => area.left + 8 + ((number - first) / Math.max(last - first, 1)) * (area.right - area.left - 16);
  /** @param {number} ns */
  const y = (ns) => area.bottom - (ns / largest(levels)) * (area.bottom - area.top);
  const numbers = ticks(last - first, area.right / 110)
    .map((offset) => first + offset)
    .filter((each) => each <= last);

  const spots = points.map(({ graph, where, number, span, partial }) => {
    const colour = seriesColour(graph);
    const look = { r: points.length > 300 ? 2 : 4, stroke: colour, fill: partial ? "transparent" : colour };
    const node = svgElement("circle", { cx: x(number), cy: y(span), ...look });
    const describe = () =>
      `Replay #${number}${partial ? " (partial)" : ""} of ${graphs[graph]}${where}: ${duration(span)}`;
    return { node, level: graph, left: number, describe };
  });
  const slowest = points
    .filter((point) => !point.partial)
    .sort((a, b) => b.span - a.span)
    .slice(0, 1);
  const callOut = slowest.flatMap(({ number, span, where }) => {
    const [cx, cy] = [x(number), y(span)];
    const anchor = cx > (area.left + area.right) / 2 ? "end" : "start";
    const ring = svgElement("ellipse", { class: "ring", cx, cy, rx: 7, ry: 7 });
    return [ring, plotText(cx, cy - 10, anchor, `slowest: #${number}${where}, ${duration(span)}`)];
  });
  const frame = axes(
    area,
    levels.map((ns) => [y(ns), duration(ns)]),
    numbers.map((each) => [x(each), `#${each}`]),
    "replay",
  );
  replaceAll(replayPlot.box, [...frame, ...spots.map((spot) => spot.node), ...callOut]);
  replayPlot.adopt(spots, "Point at a replay, or use the arrow keys, for its span.");
}

/**
 * A logarithmic scale that reaches just past some values, from one position to another.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 */
function logarithmicScale(values, from, to) {
  const [least, most] = [smallest(values), largest(values)];
  const margin = Math.max((most / least) ** 0.08, 1.01);
  const [low, high] = [least / margin, most * margin];
  /** @param {number} value */
  const place = (value) => from + (Math.log(value / low) / Math.log(high / low)) * (to - from);
  // Each mark is the first round number that leaves enough room after the one before it.
  const apart = (high / low) ** ((from < to ? 70 : 30) / Math.abs(to - from));
  /** @type {Marks} */
  const marks = [];
  for (let value = low; ; value *= apart) {
    const step = roundStep(value * (apart - 1) * 0.7);
    value = apart > 1.4 ? roundStep(value) : Math.ceil(value / step) * step;
    if (value > high) return { place, low, high, marks };
    marks.push([place(value), value.toLocaleString("en-US", { maximumSignificantDigits: 4 })]);
  }
}

/**
 * Moves lines of text apart until none covers another, keeping their order.
 * @param {number[]} heights Where they would like to be, from the top down.
 * @param {Area} area
 */
function spreadOut(heights, area) {
  const spread = [...heights];
  for (let at = 1; at < spread.length; at++) spread[at] = Math.max(spread[at], spread[at - 1] + LINE_HEIGHT);
  for (let at = spread.length - 1; at >= 0; at--) {
    spread[at] = Math.min(spread[at], (spread[at + 1] ?? area.bottom + LINE_HEIGHT) - LINE_HEIGHT);
  }
  return spread;
}

export function drawRoofline() {
  if (!page.roofline) return;
  const { bandwidth, roofs } = page.roofline;
  const points = page.roofline.points.map((point, index) => {
    return { ...point, index, intensity: point.flops / point.bytes, teraflops: point.flops / point.time_ns / 1e3 };
  });
  // The names stand in the right margin. A phone has room only for their numbers, which the table explains.
  const hasRoom = rooflinePlot.box.clientWidth > 640;
  const area = areaOf(rooflinePlot, hasRoom ? 330 : 40);
  /** @type {(peak: number, intensity: number) => number} */
  const limit = (peak, intensity) => Math.min(peak, intensity * bandwidth) / 1e12;
  const x = logarithmicScale(
    points.map((point) => point.intensity),
    area.left,
    area.right,
  );
  const limits = roofs.flatMap(([, peak]) => [limit(peak, x.low), limit(peak, x.high)]);
  const y = logarithmicScale([...points.map((point) => point.teraflops), ...limits], area.bottom, area.top);

  const lines = roofs.map(([, peak]) => {
    const corners = [x.low, Math.min(Math.max(peak / bandwidth, x.low), x.high), x.high];
    const places = corners.map((each) => `${x.place(each)},${y.place(limit(peak, each))}`);
    return svgElement("polyline", { class: "roof", points: places.join(" ") });
  });
  const flat = roofs.filter(([, peak]) => peak / bandwidth < x.high);
  const roofNames = flat.map(([precision, peak]) =>
    plotText(area.right, y.place(peak / 1e12) - 5, "end", `${precision} limit: ${count(peak / 1e12)} TFLOP/s`),
  );
  if (roofs.length > flat.length) {
    const [height, text] = [y.place(limit(Infinity, x.high)) - 5, `memory limit: ${count(bandwidth / 1e9)} GB/s`];
    roofNames.push(plotText(area.right, height, "end", text));
  }

  const spots = points.map(({ name, shape, time_ns: time, index, intensity, teraflops }) => {
    const radius = 3 + 7 * Math.sqrt(time / points[0].time_ns);
    const look = {
      cx: x.place(intensity),
      cy: y.place(teraflops),
      r: radius,
      fill: seriesColour(index),
      opacity: 0.85,
    };
    const rates = `${threeDigits(teraflops)} TFLOP/s at ${threeDigits(intensity)} FLOPs per byte`;
    const describe = () => `${index + 1}. ${name === shape ? name : `${name}, ${shape}`}: ${rates}`;
    return { node: svgElement("circle", look), level: 0, left: index, describe };
  });
  const named = points.slice(0, NAMED_POINTS).sort((a, b) => b.teraflops - a.teraflops);
  const heights = spreadOut(
    named.map((point) => y.place(point.teraflops)),
    area,
  );
  const names = named.flatMap(({ name: module, shape, index, intensity, teraflops }, at) => {
    // Where one label has several points, their shapes tell them apart.
    const isShared = named.some((other) => other.name === module && other.index !== index);
    const name = isShared ? shape : module;
    const ends = { x1: x.place(intensity), y1: y.place(teraflops), x2: area.right + 14, y2: heights[at] };
    const text = hasRoom ? `${index + 1}. ${name.length > 38 ? `…${name.slice(-37)}` : name}` : String(index + 1);
    return [
      svgElement("line", { class: "leader", style: `stroke:${seriesColour(index)}`, ...ends }),
      svgElement("text", { class: "point-name", x: area.right + 18, y: heights[at] + 4 }, text),
    ];
  });
  const frame = [...axes(area, y.marks, x.marks, "FLOPs per byte"), plotText(0, 11, "start", "TFLOP/s")];
  replaceAll(rooflinePlot.box, [...frame, ...lines, ...roofNames, ...names, ...spots.map((spot) => spot.node)]);
  rooflinePlot.adopt(spots, "Point at a dot, or use the arrow keys, for its figures.");
}
