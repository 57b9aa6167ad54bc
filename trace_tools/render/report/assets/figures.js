// Numbers as the terminal writes them, and a little arithmetic.

/**
 * Python rounds a tie to the even digit, and the page must agree with the terminal.
 * @param {number} value
 * @param {number} digits
 */
function rounded(value, digits) {
  const isTie = Number.isInteger(value * 2 ** (digits + 1)) && !Number.isInteger(value * 2 ** digits);
  const below = Math.floor(value * 10 ** digits);
  return (isTie && below % 2 === 0 ? below / 10 ** digits : value).toFixed(digits);
}

/** @param {number} value */
export const threeDigits = (value) => rounded(value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0);

/** @param {number} ns */
export function duration(ns) {
  if (ns < 999.5) return ns ? `${rounded(ns, 0)} ns` : "0";
  const [scale, unit] = ns < 999.5e3 ? [1e3, "µs"] : ns < 999.5e6 ? [1e6, "ms"] : [1e9, "s"];
  return `${threeDigits(ns / scale)} ${unit}`;
}

/** @type {(part: number, whole: number) => string} */
export function share(part, whole) {
  if (!part) return "0%";
  if (part === whole) return "100%";
  const percent = (100 * part) / whole;
  return percent < 0.05 ? "<0.1%" : `${rounded(Math.min(percent, 99.9), 1)}%`;
}

/** @param {number} number */
export const count = (number) => number.toLocaleString("en-US", { maximumFractionDigits: number < 10 ? 2 : 1 });

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** @param {number[]} numbers */
export const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), -Infinity);

/** @param {number[]} numbers */
export const smallest = (numbers) => numbers.reduce((least, number) => Math.min(least, number), Infinity);

/** @param {number[]} numbers */
export function median(numbers) {
  const inOrder = numbers.toSorted((a, b) => a - b);
  return (inOrder[(inOrder.length - 1) >> 1] + inOrder[inOrder.length >> 1]) / 2;
}

/**
 * The smallest of 1, 2, 5, 10, 20 and so on that is at least `least`.
 * @param {number} least
 */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * About `wanted` round whole numbers, from 0 to just past `most`.
 * @param {number} most
 * @param {number} wanted
 */
export function ticks(most, wanted) {
  const step = roundStep(Math.max(most / Math.max(wanted, 1), 1));
  return Array.from({ length: Math.max(Math.ceil(most / step), 1) + 1 }, (_, index) => index * step);
}
