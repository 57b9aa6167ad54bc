// The view, which lives in the address, so that reload, Back and a link all keep it.

// `zoom` and `row` are rows of the tree, and `toggled` lists the rows that the reader opened or closed, as in "3.17".
// `at` names the part of the page that a link leads to.
const BLANK_VIEW = {
  by: "", fold: false, columns: "", flat: false, search: "", sort: "", reverse: false,
  zoom: 0, row: -1, opening: "largest", toggled: "", rank: "", at: "",
};
// Rows are numbered per tree, so these mean nothing in another.
const NO_ROWS = { zoom: 0, row: -1, opening: "largest", toggled: "" };

let view;

const startView = () => ({ ...BLANK_VIEW, ...data.start });

function readAddress() {
  view = startView();
  for (const [key, text] of new URLSearchParams(location.hash.slice(1))) {
    const type = Object.hasOwn(view, key) && typeof view[key];
    if (type === "boolean") view[key] = text === "true";
    if (type === "number") view[key] = Number.parseInt(text) || 0;
    if (type === "string") view[key] = text;
  }
}

function addressOf(wanted) {
  const start = startView();
  return `#${new URLSearchParams(Object.entries(wanted).filter(([key, value]) => value !== start[key]))}`;
}

// A small change, such as a letter typed into the search box, gets no step of its own in the history.
function changeView(changes, { isSmall = false } = {}) {
  view = { ...view, at: "", ...changes };
  history[isSmall ? "replaceState" : "pushState"](null, "", addressOf(view));
  drawView();
}

// A link to a view. What `wanted` does not say is as when the page was opened.
function linkTo(wanted, ...content) {
  const target = { ...startView(), ...wanted };
  const follow = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    changeView(target);
    goToSection();
  };
  return element("a", { href: addressOf(target), onclick: follow }, ...content);
}

function goToSection() {
  byId(view.at)?.scrollIntoView();
  if (view.at === "table") byId("tree").focus({ preventScroll: true });
}
