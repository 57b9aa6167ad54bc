"use strict";
// Elements, figures and colours. Names come from the trace, so they reach the page only as text nodes and attribute
// values, never as markup.

// What Python put into the page. main.js unpacks it.
let data;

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
const svgElement = (tag, attributes, ...content) =>
  fill(document.createElementNS(byId("replay-plot").namespaceURI, tag), attributes, content);

// Unlike replaceChildren(...nodes), this takes any number of nodes.
function replaceAll(parent, nodes) {
  const fragment = document.createDocumentFragment();
  for (const node of nodes) fragment.append(node);
  parent.replaceChildren(fragment);
  return parent;
}

// A cell is a text, a node, or a finished <td>.
function table(headings, rows) {
  const cell = (tag, content) => (content.tagName === "TD" ? content : element(tag, {}, content));
  const line = (tag, cells) => element("tr", {}, ...cells.map((content) => cell(tag, content)));
  const lines = [line("th", headings), ...rows.map((cells) => line("td", cells))];
  return element("div", { class: "scrolls" }, replaceAll(element("table"), lines));
}

// The sentences and tables that the terminal prints too.
const blockElements = (blocks) =>
  blocks.map((block) => (block.rows ? table(block.headings, block.rows) : element("p", { class: block.style }, block.text)));

// Shows a section if it has something to show. Returns the element that takes its content.
function reveal(id, hasContent) {
  byId(id).hidden = !hasContent;
  return byId(id).lastElementChild;
}

// When room is short, "DecoderLayer_17" becomes "Deco…_17".
function cutInTheMiddle(name, attributes = {}) {
  const [, head, tail] = name.match(/^(.*?)(\d{1,6}\)?)?$/s);
  const classes = `cut-middle ${attributes.class ?? ""}`;
  return element("span", { ...attributes, class: classes }, element("span", {}, head), element("span", {}, tail ?? ""));
}

// A path that is too long loses its start, which it shares with others.
const cutAtTheStart = (path) => element("span", { class: "cut-start name" }, element("bdi", { dir: "ltr" }, path));

// A kernel's short name, which opens to the full one. One click selects all of that, to be copied.
function kernelName(kernel) {
  const [short, full] = data.kernels[kernel];
  if (short === full) return short;
  return element("details", {}, element("summary", {}, short), element("code", {}, full));
}

// Python rounds a tie to the even digit, and the page must agree with the terminal.
function rounded(value, digits) {
  const isTie = Number.isInteger(value * 2 ** (digits + 1)) && !Number.isInteger(value * 2 ** digits);
  const below = Math.floor(value * 10 ** digits);
  return (isTie && below % 2 === 0 ? below / 10 ** digits : value).toFixed(digits);
}

const threeDigits = (value) => rounded(value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0);

function duration(ns) {
  if (ns < 999.5) return ns ? `${rounded(ns, 0)} ns` : "0";
  const [scale, unit] = ns < 999.5e3 ? [1e3, "µs"] : ns < 999.5e6 ? [1e6, "ms"] : [1e9, "s"];
  return `${threeDigits(ns / scale)} ${unit}`;
}

function share(part, whole) {
  if (!part) return "0%";
  if (part === whole) return "100%";
  const percent = (100 * part) / whole;
  return percent < 0.05 ? "<0.1%" : `${rounded(Math.min(percent, 99.9), 1)}%`;
}

const count = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), -Infinity);
const smallest = (numbers) => numbers.reduce((least, number) => Math.min(least, number), Infinity);

// About `wanted` round numbers from 0 to just past `most`.
function ticks(most, wanted) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most / wanted, 1)));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size * wanted >= most);
  return Array.from({ length: Math.max(Math.ceil(most / step), 1) + 1 }, (_, index) => index * step);
}

const HUES = {
  compute: 217, gemm: 217, attention: 150, moe: 275, convolution: 188, normalization: 52, elementwise: 85,
  reduction: 325, indexing: 170, sampling: 300, optimizer: 245, communication: 6, copy: 30, copies: 30,
};

// Instances of one label, such as layers.0 and layers.1, share a hue.
function hue(name) {
  if (Object.hasOwn(HUES, name)) return HUES[name];
  let hash = 7;
  for (const character of name.replace(/\d+/g, "")) hash = (hash * 31 + character.codePointAt(0)) % 3607;
  return (hash * 47) % 360;
}

const solidColour = (name) => (name === "idle" || name === "other" ? "var(--idle)" : `hsl(${hue(name)} 58% var(--solid))`);
const frameColour = (name) => `hsl(${hue(name)} 55% var(--frame))`;
const colourKey = (colour) => element("i", { class: "key", style: `background:${colour}` });

// Red for more time and blue for less, the stronger the further `ratio` is from 0. Half as much again is full strength.
function changeColour(ratio) {
  const strength = Math.min(Math.abs(ratio) / 0.5, 1);
  return `hsl(${ratio > 0 ? 6 : 212} 78% 56% / ${0.7 * Math.sqrt(strength)})`;
}
