// Making and finding elements. Names come from the trace, so they reach the page only as text nodes and attribute
// values, never as markup.

/** @typedef {Record<string, string | number | boolean | null | ((event: MouseEvent) => void)>} Attributes */
/** @typedef {Node | string} Content */

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`The page has no #${id}`);
  return found;
}

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * An attribute that is null is left out, and a function becomes a listener: `{ click: () => {} }`.
 * @template {Element} T
 * @param {T} node
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
function fill(node, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, /** @type {EventListener} */ (value));
    else if (value !== null) node.setAttribute(name, String(value));
  }
  node.append(...content);
  return node;
}

/** @type {(tag: string, attributes?: Attributes, ...content: Content[]) => HTMLElement} */
export const element = (tag, attributes = {}, ...content) => fill(document.createElement(tag), attributes, content);

/** @type {(tag: string, attributes: Attributes, ...content: Content[]) => Element} */
export const svgElement = (tag, attributes, ...content) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/**
 * Unlike `replaceChildren(...nodes)`, this takes any number of nodes.
 * @template {Element} T
 * @param {T} parent
 * @param {Content[]} nodes
 */
export function replaceAll(parent, nodes) {
  const fragment = document.createDocumentFragment();
  for (const node of nodes) fragment.append(node);
  parent.replaceChildren(fragment);
  return parent;
}

/**
 * Fills an element, and shows its section if there is anything in it.
 * @param {string} id
 * @param {Content[]} nodes
 */
export function show(id, nodes) {
  replaceAll(byId(id), nodes);
  if (nodes.length) byId(id).closest("section")?.removeAttribute("hidden");
}

/**
 * @param {Content[]} headings
 * @param {Content[][]} rows A cell may be a finished <td>.
 */
export function table(headings, rows) {
  /** @type {(tag: string, cells: Content[]) => HTMLElement} */
  const line = (tag, cells) =>
    element("tr", {}, ...cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : element(tag, {}, cell))));
  const lines = [line("th", headings), ...rows.map((cells) => line("td", cells))];
  // On a phone, four to eight figures fit below a name but not beside it.
  const figures = headings.length - 1;
  const look = { class: figures >= 4 && figures <= 8 ? "stacks" : null, style: `--columns:${figures}` };
  return element("div", { class: "scrolls" }, replaceAll(element("table", look), lines));
}

/**
 * Gives a menu its choices. A menu that has only one is hidden, with its label.
 * @param {string} id
 * @param {[value: string, text: string][]} choices
 * @param {string} chosen
 */
export function offer(id, choices, chosen) {
  const options = choices.map(([value, text]) => element("option", { value }, text));
  replaceAll(inputById(id), options).value = chosen;
  byId(id)
    .closest("label")
    ?.toggleAttribute("hidden", choices.length < 2);
}

/**
 * A name that keeps its number when room is short: "DecoderLayer_17" becomes "Deco…17". Kernels with long
 * names differ near their ends, so in a wide space those keep more.
 * @param {string} name
 */
export function cutInTheMiddle(name, isWide = false) {
  const tail = name.match(isWide && name.length > 44 ? /.{14}$/su : /\d{1,6}\)?$/)?.[0] ?? "";
  const parts = [name.slice(0, name.length - tail.length), tail].filter(Boolean);
  return element("span", { class: "cut-middle name" }, ...parts.map((part) => element("span", {}, part)));
}

/**
 * A path that is too long loses its start, which it shares with others.
 * @param {string} path
 */
export const cutAtTheStart = (path) =>
  element("span", { class: "cut-start name" }, element("bdi", { dir: "ltr" }, path));

/** @type {(short: string, full: string) => Content} A kernel's short name, which opens to the full one. */
export const kernelName = (short, full) =>
  short === full ? short : element("details", {}, element("summary", {}, short), element("code", {}, full));
