// Where on the page the reader is, and how to get there again.

import { view } from "report/address.js";
import { byId } from "report/dom.js";
import { activateRow, rowsScrolled, scrollTable } from "report/table.js";

/** A place counts from the section that it is in, so that it still holds in a window of another width. */
export function place() {
  const passed = [...document.querySelectorAll("section:not([hidden])")].findLast(
    (section) => section.getBoundingClientRect().top <= 0,
  );
  const from = passed ?? byId("top");
  return { at: from.id, y: Math.round(-from.getBoundingClientRect().top), top: rowsScrolled() };
}

/** @param {Element} figure */
function bringIntoView(figure) {
  // The first column of a table stays put while the rest scroll, and would cover a cell that is only just in view.
  figure.scrollIntoView({ block: "center", inline: "end" });
}

export function arrive() {
  const section = document.getElementById(view.at);
  const marked = document.getElementById(view.mark);
  marked?.closest("details")?.setAttribute("open", "");
  if (section) {
    scrollTable(view.top);
    scrollBy(0, section.getBoundingClientRect().top + view.y);
    const cell = byId("tree").querySelector(".marked");
    if (cell instanceof HTMLElement)
      byId("tree").scrollLeft = cell.offsetLeft + cell.offsetWidth - byId("tree").clientWidth;
  } else if (marked) {
    bringIntoView(marked);
    marked.tabIndex = -1;
    marked.focus({ preventScroll: true });
  } else if (view.row >= 0) {
    activateRow(view.row);
    const figure = byId("tree").querySelector(".marked") ?? byId("tree").querySelector("[aria-selected=true] .name");
    if (figure) bringIntoView(figure);
    byId("tree").focus({ preventScroll: true });
  } else {
    scrollTo(0, 0);
  }
}
