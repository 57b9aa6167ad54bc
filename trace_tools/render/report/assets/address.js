// The view, which lives in the address, so that reload, Back and a copied link all keep it.

import { page } from "report/data.js";
import { element } from "report/dom.js";

/** Rows are numbered per tree, so these fields mean nothing in another. */
export const NO_ROWS = { zoom: 0, row: -1, cell: "", opening: "largest", toggled: "" };
export const NO_PLACE = { at: "", y: 0, top: 0 };
/** @type {View} */
const BLANK = {
  by: "",
  basis: "",
  fold: false,
  columns: "",
  flat: false,
  search: "",
  sort: "",
  reverse: false,
  rank: "",
  mark: "",
  ...NO_ROWS,
  ...NO_PLACE,
};

/** @type {View} */
export let view = BLANK;

/**
 * What this module needs of the rest of the page.
 * @typedef {object} Screen
 * @property {() => void} draw Draws the view.
 * @property {() => typeof NO_PLACE} place Says where the reader has scrolled to.
 * @property {() => void} arrive Scrolls to the view's place or, if it has none, to its figure.
 */
/** @type {Screen} */
let screen;

const startView = () => ({ ...BLANK, ...page.start });

/** Anyone may have edited the address, so what is not a field of the view is ignored. */
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const fields = Object.entries(startView()).map(([key, usual]) => {
    const text = given.get(key);
    if (text === null) return [key, usual];
    if (typeof usual === "number") return [key, /^-?\d{1,9}$/.test(text) ? Number(text) : usual];
    return [key, typeof usual === "boolean" ? text === "true" : text];
  });
  view = Object.fromEntries(fields);
}

/** @param {View} wanted */
function addressOf(wanted) {
  const usual = new Map(Object.entries(startView()));
  const changed = Object.entries(wanted).filter(([key, value]) => value !== usual.get(key));
  return `#${new URLSearchParams(changed.map(([key, value]) => [key, String(value)]))}`;
}

function notePlace() {
  view = { ...view, ...screen.place() };
  history.replaceState(null, "", addressOf(view));
}

/**
 * Draws what the address says, now and whenever it changes, and keeps the reader's place in it.
 * @param {Screen} given
 */
export function followAddress(given) {
  screen = given;
  let waiting = 0;
  const open = () => {
    clearTimeout(waiting);
    readAddress();
    screen.draw();
    screen.arrive();
  };
  // Browsers limit how often an address may change, so the place is noted only once scrolling pauses.
  const noteSoon = () => {
    clearTimeout(waiting);
    waiting = setTimeout(notePlace, 120);
  };
  // The browser would try to restore the place before there is anything on the page.
  history.scrollRestoration = "manual";
  addEventListener("scroll", noteSoon, { capture: true });
  addEventListener("popstate", open);
  open();
}

/**
 * A small change, such as a letter typed into the search box, gets no step of its own in the history.
 * @param {Partial<View>} changes
 */
export function changeView(changes, { isSmall = false } = {}) {
  notePlace();
  view = { ...view, ...changes };
  history[isSmall ? "replaceState" : "pushState"](null, "", addressOf(view));
  screen.draw();
}

/**
 * A link to a view. What `wanted` does not say is as when the page was opened.
 * @param {Partial<View>} wanted
 * @param {string} text
 */
export function linkTo(wanted, text) {
  const target = { ...startView(), ...wanted };
  /** @param {MouseEvent} event */
  const click = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    changeView(target);
    screen.arrive();
  };
  return element("a", { href: addressOf(target), click }, text);
}
