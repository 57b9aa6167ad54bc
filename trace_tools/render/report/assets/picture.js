// What the flame graph, the timeline and the plots share: the pointer or the arrow keys pick a spot, and a line of
// text below the picture says what it is.

import { byId, cutInTheMiddle, element } from "report/dom.js";

export const FRAME_HEIGHT = 23;

/**
 * @typedef {object} Spot
 * @property {Element} node
 * @property {number} level Left and right move along a level, and up and down between levels.
 * @property {number} left Where it begins, on any scale that the picture's spots share.
 * @property {() => string} describe
 * @property {() => void} [open] What a click or Enter does.
 */

export class Picture {
  /** @param {string} id The picture's element. The line of text is the element `<id>-status`. */
  constructor(id) {
    this.box = byId(id);
    this.status = byId(`${id}-status`);
    this.hint = "";
    /** @type {Spot[]} */
    this.spots = [];
    /** @type {Spot | undefined} */
    this.active = undefined;
    this.box.addEventListener("keydown", (event) => this.press(event));
    this.box.addEventListener("focus", () => this.box.matches(":focus-visible") && this.say(this.active));
    for (const leaving of ["mouseleave", "blur"]) this.box.addEventListener(leaving, () => this.say(undefined));
  }

  /**
   * Takes over the spots of a new drawing. The arrow keys stay on the node with the same id, if there still is one.
   * @param {Spot[]} spots
   * @param {string} hint The text while no spot is picked.
   */
  adopt(spots, hint) {
    spots.forEach((spot, index) => {
      spot.node.id ||= `${this.box.id}-${index}`;
      if (!spot.node.hasAttribute("role")) spot.node.setAttribute("role", "option");
      spot.node.addEventListener("mouseenter", () => this.say(spot));
      spot.node.addEventListener("click", () => this.open(spot));
    });
    const id = this.active?.node.id;
    this.spots = spots.toSorted((a, b) => a.level - b.level || a.left - b.left);
    this.hint = hint;
    this.activate(spots.find((spot) => spot.node.id === id) ?? this.spots[0]);
    this.say(this.box.matches(":focus-visible") ? this.active : undefined);
  }

  /** @param {Spot | undefined} spot */
  say(spot) {
    this.status.textContent = spot?.describe() ?? this.hint;
  }

  /** @param {Spot | undefined} spot */
  activate(spot) {
    this.active?.node.classList.remove("active");
    this.active = spot;
    spot?.node.classList.add("active");
    spot?.node.setAttribute("aria-description", spot.describe());
    this.box.setAttribute("aria-activedescendant", spot?.node.id ?? "");
  }

  /** @param {Spot} spot */
  open(spot) {
    this.activate(spot);
    this.say(spot);
    spot.open?.();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const from = this.active;
    if (!from || event.altKey || event.ctrlKey || event.metaKey) return;
    /** @param {number | undefined} level */
    const onLevel = (level) => this.spots.filter((spot) => spot.level === level);
    const beside = onLevel(from.level);
    const above = onLevel(this.spots.findLast((spot) => spot.level < from.level)?.level);
    const below = onLevel(this.spots.find((spot) => spot.level > from.level)?.level);
    const moves = new Map([
      ["ArrowLeft", beside[beside.indexOf(from) - 1]],
      ["ArrowRight", beside[beside.indexOf(from) + 1]],
      ["Home", beside[0]],
      ["End", beside.at(-1)],
      ["ArrowUp", above.findLast((spot) => spot.left <= from.left) ?? above[0]],
      ["ArrowDown", below.find((spot) => spot.left >= from.left) ?? below.at(-1)],
    ]);
    if (event.key === "Enter" || event.key === " ") this.open(from);
    else if (moves.has(event.key)) this.activate(moves.get(event.key) ?? from);
    else return;
    event.preventDefault();
    this.active?.node.scrollIntoView({ block: "nearest", inline: "nearest" });
    this.say(this.active);
  }
}

/**
 * The number of each name that is one of several instances: "7" for "Layer_7" beside "Layer_8", but none for a lone
 * "Sampler_0". In a narrow frame, an instance goes by that number alone.
 * @param {string[]} names
 */
export function instanceNumbers(names) {
  const numbered = [...new Set(names)]
    .map((name) => name.match(/^(.*?)(\d{1,6})\)?$/s))
    .filter((match) => match !== null);
  const instances = new Map();
  for (const [, stem] of numbered) instances.set(stem, (instances.get(stem) ?? 0) + 1);
  return new Map(numbered.filter(([, stem]) => instances.get(stem) > 1).map(([name, , number]) => [name, number]));
}

/**
 * A box of the flame graph or of the timeline.
 * @param {string} name
 * @param {{ level: number, left: number, width: number, colour: string | null }} box Shares of the picture's width.
 * @param {{ pixels: number, numbers: Map<string, string> }} picture Its width, and the result of `instanceNumbers`.
 */
export function frameElement(name, { level, left, width, colour }, { pixels, numbers }) {
  const place = `top:${level * FRAME_HEIGHT}px;left:${100 * left}%;width:${100 * width}%`;
  const room = width * pixels;
  const text = room < 18 || !name ? "" : cutInTheMiddle((room < 48 && numbers.get(name)) || name);
  return element("div", { class: "frame", style: colour ? `${place};--colour:${colour}` : place }, text);
}
