// A typical step and the slowest, each as rows of labels above a row of kernels.

import { frameColour, solidColour } from "report/colours.js";
import { page } from "report/data.js";
import { element, replaceAll, show } from "report/dom.js";
import { counted, duration, largest, smallest, ticks } from "report/figures.js";
import { FRAME_HEIGHT, frameElement, instanceNumbers, Picture } from "report/picture.js";

/** @import { Spot } from "report/picture.js" */

const HINT =
  "Time runs to the right. The coloured strip is the kernels, by kind of work; in its gaps the GPU ran none of this " +
  "step's. Point at anything, or use the arrow keys, for its name.";
const BACKWARD_HINT = " Striped labels are the backward pass of the code that they name.";
/** Two steps share a scale unless one is so much longer that the other could not be read. */
const LARGEST_SHARED_RATIO = 3;
const picture = new Picture("steps");

export function drawTimelines() {
  if (!page.timelines.length) return;
  // The section must be shown before its width can be known.
  picture.box.closest("section")?.removeAttribute("hidden");
  const lengths = page.timelines.map((step) => step.length_ns || 1);
  const isShared = largest(lengths) <= LARGEST_SHARED_RATIO * smallest(lengths);
  /** @type {Spot[]} */
  const spots = [];
  show(
    "steps",
    page.timelines.map((step, index) => stepElement(step, isShared ? largest(lengths) : lengths[index], spots)),
  );
  const hasBackward = page.timelines.some((step) => step.labels.some((label) => label.backward));
  picture.adopt(spots, HINT + (hasBackward ? BACKWARD_HINT : ""));
}

/**
 * @param {StepTimeline} step
 * @param {number} scale The time that the whole width stands for.
 * @param {Spot[]} spots Those of the steps above. This adds the step's own.
 */
function stepElement(step, scale, spots) {
  const size = { pixels: picture.box.clientWidth, numbers: instanceNumbers(step.labels.map((label) => label.name)) };
  const levelsAbove = largest([-1, ...spots.map((spot) => spot.level)]) + 1;
  let levels = 0;

  /** @type {(name: string, level: number, start: number, end: number, colour: string, what: string) => HTMLElement} */
  function stretch(name, level, start, end, colour, what) {
    const node = frameElement(name, { level, left: start / scale, width: (end - start) / scale, colour }, size);
    const describe = () => `${what}: ${duration(end - start)}, from ${duration(start)}`;
    spots.push({ node, level: levelsAbove + level, left: start / scale, describe });
    levels = Math.max(levels, level + 1);
    return node;
  }

  const labels = step.labels.map(({ level, name, path, start, end, backward }) => {
    const [shown, what] = backward ? [`backward of ${name}`, `Backward of ${path}`] : [name, path];
    const isNarrow = ((end - start) / scale) * size.pixels < 150;
    const node = stretch(isNarrow ? name : shown, level, start, end, frameColour(name), what);
    node.classList.toggle("backward", backward);
    return node;
  });
  const kernelLevel = levels;
  const kernels = step.kernels.map(([category, name, events, start, end]) => {
    const others = events > 1 ? ` and ${counted(events - 1, "shorter kernel")}` : "";
    // Collectives run beside the other work, so they have a strip of their own.
    const level = kernelLevel + Number(category === "communication");
    const node = stretch("", level, start, end, solidColour(category), `${name}${others} (${category})`);
    node.classList.add("kernel");
    return node;
  });
  const track = element("div", { class: "track", style: `height:${levels * FRAME_HEIGHT}px` });
  const marks = ticks(scale, size.pixels / 110)
    .filter((ns) => (1 - ns / scale) * size.pixels > 60)
    .map((ns) => element("span", { style: `left:${(100 * ns) / scale}%` }, duration(ns)));
  const [caption, axis] = [element("p", { class: "bold" }, step.caption), element("div", { class: "axis" }, ...marks)];
  return element(
    "div",
    { role: "group", "aria-label": step.caption },
    caption,
    replaceAll(track, [...labels, ...kernels]),
    axis,
  );
}
