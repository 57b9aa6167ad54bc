"use strict";
// Names come from the trace, so they reach the page only as text nodes and attribute values, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
// A column per figure and a row per label. Row 0 is the root, and a parent comes before its children.
const labels = data.labels;
const ids = labels.name.map((_, id) => id);
const children = ids.map(() => []);
const depth = ids.map(() => 0);
for (const id of ids.slice(1)) {
  children[labels.parent[id]].push(id);
  depth[id] = depth[labels.parent[id]] + 1;
}

const byId = (id) => document.getElementById(id);

function fill(node, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== null) node.setAttribute(name, value);
  }
  node.append(...content);
  return node;
}

const element = (tag, attributes = {}, ...content) => fill(document.createElement(tag), attributes, content);
const shape = (tag, attributes, ...content) =>
  fill(document.createElementNS(byId("replay-plot").namespaceURI, tag), attributes, content);

function replaceAll(parent, nodes) {
  const fragment = document.createDocumentFragment();
  for (const node of nodes) fragment.append(node);
  parent.replaceChildren(fragment);
}

function table(headings, rows) {
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const node = element("table");
  replaceAll(node, [line("th", headings), ...rows.map((cells) => line("td", cells))]);
  return node;
}

function duration(ns) {
  if (!ns) return "–";
  if (ns < 999.5) return `${Math.round(ns)} ns`;
  const [scale, unit] = ns < 999.5e3 ? [1e3, "µs"] : ns < 999.5e6 ? [1e6, "ms"] : [1e9, "s"];
  const value = ns / scale;
  return `${value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0)} ${unit}`;
}

function share(part, whole = labels.time_ns[0]) {
  if (!part) return "0%";
  if (part === whole) return "100%";
  const percent = (100 * part) / whole;
  return percent < 0.05 ? "<0.1%" : `${Math.min(percent, 99.9).toFixed(1)}%`;
}

const count = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function ancestry(id) {
  const chain = [];
  for (; id >= 0; id = labels.parent[id]) chain.unshift(id);
  return chain;
}

function pathOf(id) {
  const part = (at) => labels.name[at].replaceAll("%", "%25").replaceAll("/", "%2F");
  return id ? ancestry(id).slice(1).map(part).join("/") : labels.name[0];
}

// What the search box finds: the labels that match, those below a match, and those that lead to one.
const found = { active: false, match: [], within: [], above: [], count: 0, time: 0 };

function search(text) {
  const wanted = text.trim().toLowerCase();
  Object.assign(found, { active: wanted !== "", match: [], within: [], above: [], count: 0, time: 0 });
  if (!found.active) return;
  for (const id of ids.slice(1)) {
    const parent = labels.parent[id];
    const inPath = wanted.includes("/") && !found.within[parent] && pathOf(id).toLowerCase().includes(wanted);
    found.match[id] = inPath || labels.name[id].toLowerCase().includes(wanted);
    found.within[id] = found.match[id] || found.within[parent];
    if (!found.match[id]) continue;
    found.count += 1;
    if (!found.within[parent]) found.time += labels.time_ns[id];
    for (let at = parent; at >= 0 && !found.above[at]; at = labels.parent[at]) found.above[at] = true;
  }
}
