import { element } from "report/dom.js";

const HUES = new Map([
  ["compute", 217],
  ["gemm", 217],
  ["attention", 150],
  ["moe", 275],
  ["convolution", 188],
  ["normalization", 52],
  ["elementwise", 85],
  ["reduction", 325],
  ["indexing", 170],
  ["sampling", 300],
  ["optimizer", 245],
  ["communication", 6],
  ["copy", 30],
  ["copies", 30],
]);

/**
 * Instances of one label, such as layers.0 and layers.1, share a hue.
 * @param {string} name
 */
function hue(name) {
  let hash = 7;
  for (const character of name.replace(/\d+/g, "")) hash = (hash * 31 + character.charCodeAt(0)) % 3607;
  return HUES.get(name) ?? (hash * 47) % 360;
}

/** @param {string} name */
export const solidColour = (name) =>
  name === "idle" || name === "other" ? "var(--idle)" : `hsl(${hue(name)} 58% var(--solid))`;

/** @param {string} name */
export const frameColour = (name) => `hsl(${hue(name)} 55% var(--frame))`;

/**
 * A colour for each series of a plot, far from those before it.
 * @param {number} index
 */
export const seriesColour = (index) => `hsl(${(218 + index * 137.5) % 360} 62% 54%)`;

/**
 * Red for more time and blue for less, the stronger the further `ratio` is from 0. Half as much again is full strength.
 * @param {number} ratio
 */
export function changeColour(ratio) {
  const strength = Math.min(Math.abs(ratio) / 0.5, 1);
  return `hsl(${ratio > 0 ? 6 : 212} 78% 56% / ${0.7 * Math.sqrt(strength)})`;
}

/** @param {string} colour */
export const colourKey = (colour) => element("i", { class: "key", style: `background:${colour}` });
