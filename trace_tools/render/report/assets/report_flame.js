// The flame graph. Frames too narrow to see are drawn as one, so its size does not grow with the number of labels.

const flame = { zoom: 0, rowHeight: 23, narrowest: 3 };
const FLAME_HINT = "Width is GPU time. Click a label to zoom in, and one above it to zoom out.";

// Instances of one label share a colour.
function hue(name) {
  let hash = 7;
  for (const character of name.replace(/\d+/g, "")) hash = (hash * 31 + character.codePointAt(0)) % 3607;
  return (hash * 47) % 360;
}

function drawFlame() {
  const whole = labels.time_ns[flame.zoom] || 1;
  const least = (whole * flame.narrowest) / (byId("flame").clientWidth || 1000);
  const frames = [];
  let deepest = 0;

  function frame(level, left, time, attributes, text, status) {
    deepest = Math.max(deepest, level);
    const place = `top:${level * flame.rowHeight}px;left:${(100 * left) / whole}%;width:${(100 * time) / whole}%`;
    const show = () => (byId("flame-status").textContent = status());
    const all = { ...attributes, style: `${place};--hue:${hue(text)}`, onmouseenter: show, onfocus: show };
    frames.push(element("button", { ...all, "aria-label": text }, time > 8 * least ? text : ""));
  }

  function labelFrame(id, left, time) {
    const faded = found.active && !found.within[id];
    const attributes = { class: `frame${id ? "" : " plain"}${faded ? " faded" : ""}`, onclick: () => focusOn(id) };
    const status = () =>
      `${duration(labels.time_ns[id])} (${share(labels.time_ns[id])}), self ${duration(labels.self_ns[id])}: ${pathOf(id)}`;
    frame(depth[id], left, time, attributes, labels.name[id], status);
  }

  function descend(id, left) {
    labelFrame(id, left, labels.time_ns[id]);
    const narrow = children[id].filter((child) => labels.time_ns[child] < least);
    for (const child of children[id].filter((child) => labels.time_ns[child] >= least)) {
      descend(child, left);
      left += labels.time_ns[child];
    }
    const rest = narrow.reduce((sum, child) => sum + labels.time_ns[child], 0);
    if (rest < least) return;
    const faded = found.active && !narrow.some((child) => found.within[child] || found.above[child]);
    const text = counted(narrow.length, "narrow label");
    const attributes = { class: `frame plain${faded ? " faded" : ""}`, onclick: () => focusOn(id) };
    frame(depth[id] + 1, left, rest, attributes, text, () => `${duration(rest)} (${share(rest)}): ${text}, listed below`);
  }

  const chain = ancestry(flame.zoom);
  for (const id of chain.slice(0, -1)) labelFrame(id, 0, whole);
  descend(flame.zoom, 0);
  replaceAll(byId("flame"), frames);
  byId("flame").style.height = `${(deepest + 1) * flame.rowHeight}px`;
  byId("flame-status").textContent = FLAME_HINT;
  const crumb = (id) => element("button", { onclick: () => focusOn(id) }, labels.name[id]);
  replaceAll(byId("trail"), flame.zoom ? chain.map(crumb) : []);
}
