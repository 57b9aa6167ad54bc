// The parts of the page that no view changes: elapsed time, categories, findings, blocks and warnings.

// `parts` are [name, time], and `scale` is the time that the whole width stands for.
function partsBar(parts, scale) {
  const part = ([name, time]) =>
    element("span", { title: name, style: `width:${(100 * time) / scale}%;background:${solidColour(name)}` });
  return element("div", { class: "bar" }, ...parts.map(part));
}

function drawElapsed() {
  replaceAll(byId("headline"), blockElements(data.headline));
  const key = ([name, time]) => element("span", {}, colourKey(solidColour(name)), `${name} ${duration(time)}`);
  const barRow = ({ name, elapsed_ns: elapsed, parts, scale_ns: scale }) => {
    const title = element("b", {}, `${name}: ${duration(elapsed)}`);
    const keys = element("div", { class: "keys" }, title, ...parts.filter(([, time]) => time).map(key));
    return element("div", { class: "bar-row" }, partsBar(parts, scale ?? elapsed), keys);
  };
  replaceAll(byId("bars"), data.bars.map(barRow));
}

function drawCategories() {
  const whole = sum(data.categories.map((category) => category.time_ns));
  const key = ({ name, time_ns: time, view: evidence }) =>
    element("span", {}, colourKey(solidColour(name)), linkTo(evidence, name), ` ${share(time, whole)}`);
  const bar = partsBar(data.categories.map((category) => [category.name, category.time_ns]), whole);
  replaceAll(byId("category-bar"), [bar, element("div", { class: "keys" }, ...data.categories.map(key))]);
  replaceAll(reveal("categories", whole), blockElements(data.totals));
}

function drawFindings() {
  const item = (finding) => element("li", {}, finding.text, " ", linkTo(finding.view, "Show me"));
  replaceAll(reveal("findings", data.findings.length), data.findings.map(item));
}

function drawBlocks() {
  const pattern = ([title, ...rest], index) =>
    element("details", { open: index ? null : "" }, element("summary", {}, title.text), ...blockElements(rest));
  replaceAll(reveal("blocks", data.blocks.length), data.blocks.map(pattern));
  replaceAll(byId("stands-out"), blockElements(data.stands_out));
}

function drawWarnings() {
  const advice = (warning) =>
    element("details", {}, element("summary", {}, "For whoever recorded it"), element("code", {}, warning.code), `: ${warning.advice}`);
  const item = (warning) => element("li", {}, element("span", {}, warning.meaning), advice(warning));
  replaceAll(reveal("warnings", data.warnings.length), data.warnings.map(item));
  if (!data.warnings.length) return;
  byId("to-warnings").replaceWith(linkTo({ at: "warnings" }, `${counted(data.warnings.length, "thing")} to keep in mind`));
}

function drawKernelChanges() {
  const headings = { came: "Came", went: "Went", changed: "Changed most" };
  const tables = Object.entries(headings).flatMap(([change, heading]) => {
    const rows = data.kernel_changes.filter((each) => each.change === change);
    const cells = rows.map((each) => [kernelName(each.kernel), ...each.cells]);
    if (rows.length) return [table([heading, "Before", "After", "Change"], cells)];
    return change === "changed" ? [] : [element("p", {}, `No kernel ${change}.`)];
  });
  replaceAll(reveal("kernel-changes", data.kernel_changes.length), tables);
  replaceAll(reveal("work", data.work.length), blockElements(data.work));
}
