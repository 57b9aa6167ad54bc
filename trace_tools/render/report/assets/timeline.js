// A typical step and the slowest, each as rows of labels above a row of kernels.

const TIMELINE_HINT =
  "Time runs to the right. The coloured strip is the kernels, by kind of work; in its gaps the GPU ran none of this " +
  "step's. Point at anything for its name.";
// Two steps share a scale unless one is so much longer that the other could not be read.
const LARGEST_SHARED_RATIO = 3;

function drawTimelines() {
  const status = reveal("timeline", data.timelines.length);
  status.textContent = TIMELINE_HINT;
  byId("steps").onmouseleave = () => (status.textContent = TIMELINE_HINT);
  const lengths = data.timelines.map((step) => step.length_ns || 1);
  const isShared = largest(lengths) <= LARGEST_SHARED_RATIO * smallest(lengths);
  const steps = data.timelines.map((step, index) => stepElement(step, isShared ? largest(lengths) : lengths[index], status));
  replaceAll(byId("steps"), steps);
}

function stepElement(step, scale, status) {
  const pixels = byId("steps").clientWidth;
  const kernelLevel = Math.max(largest(step.labels.map(([level]) => level)) + 1, 0);
  const numbers = instanceNumbers(step.labels.map(([, name]) => name));
  const levelOf = (category) => kernelLevel + (category === "communication");

  function stretch(name, level, start, end, colour, description, attributes) {
    const describe = () => (status.textContent = `${description}: ${duration(end - start)}, from ${duration(start)}`);
    const place = { level, left: start / scale, width: (end - start) / scale, pixels, colour, numbers };
    return frameElement(name, place, { ...attributes, onmouseenter: describe, onclick: describe });
  }

  const labels = step.labels.map(([level, name, path, start, end]) => stretch(name, level, start, end, frameColour(name), path));
  const kernels = step.kernels.map(([category, name, events, start, end]) => {
    const others = events > 1 ? ` and ${counted(events - 1, "shorter kernel")}` : "";
    const description = `${name}${others} (${category})`;
    return stretch("", levelOf(category), start, end, solidColour(category), description, { class: "frame kernel" });
  });
  const levels = largest(step.kernels.map(([category]) => levelOf(category))) + 1;
  const track = element("div", { class: "track", style: `height:${levels * FRAME_HEIGHT}px` });
  const tick = (ns) => element("span", { style: `left:${(100 * ns) / scale}%` }, duration(ns));
  const axis = element("div", { class: "axis" }, ...ticks(scale, pixels / 110).filter((ns) => ns < 0.93 * scale).map(tick));
  return element("div", {}, element("p", { class: "bold" }, step.caption), replaceAll(track, [...labels, ...kernels]), axis);
}
