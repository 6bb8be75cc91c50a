// Ties the controls to the state, and the state to the views.
import { changeColour, colourOf, isDark, PALETTE, paletteKey, prefersDark } from "./colours.js";
import { functions, page } from "./data.js";
import { drawDetails } from "./details.js";
import { byId, element, showSwitch, swatch } from "./dom.js";
import { counted, duration, percent } from "./figures.js";
import { FlameGraph } from "./flame.js";
import { state, update, watchState } from "./state.js";
import { drawTable } from "./table.js";
import { drawTimeline, partColour, setUpTimeline } from "./timeline.js";
import { functionTimes, matches, PARTS, totalsBy, weights } from "./weights.js";

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const processList = /** @type {HTMLSelectElement} */ (byId("process"));
const threadList = /** @type {HTMLSelectElement} */ (byId("thread"));

const graphs =
  page.layout === "side-by-side"
    ? page.sides.map((_, side) => new FlameGraph(() => side))
    : [new FlameGraph(() => state.side)];

const chooseView = (/** @type {string} */ view) => update({ view, zoom: "" });
const toggleInverted = () => update({ inverted: !state.inverted, zoom: "" });
const toggleLines = () => update({ lines: !state.lines, zoom: "" });
const toggleTheme = () => update({ theme: isDark() ? "light" : "dark" }, "tweak");

/** @type {Record<string, () => void>} */
const SHORTCUTS = {
  ...Object.fromEntries(page.views.map((view, at) => [at + 1, () => chooseView(view)])),
  i: toggleInverted,
  l: toggleLines,
  t: toggleTheme,
  "/": () => searchBox.select(),
  "?": () => byId("keys").togglePopover(),
  Escape: () =>
    update(state.zoom ? { zoom: "" } : state.search ? { search: "" } : { from: 0, to: 0 }),
};

/** @param {KeyboardEvent} event */
function pressShortcut(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.target === searchBox) {
    if (event.key === "Escape") update({ search: "" });
    if (event.key === "Escape" || event.key === "Enter") graphs[0].window.focus();
    return;
  }
  const closesHelp = event.key === "Escape" && byId("keys").matches(":popover-open");
  if (closesHelp || !Object.hasOwn(SHORTCUTS, event.key)) return;
  event.preventDefault();
  SHORTCUTS[event.key]();
}

function setUpControls() {
  byId("title").textContent = byId("title").title = page.title || "Profile";
  for (const { label, value, warning } of page.facts) {
    const className = warning ? "warning" : "";
    byId("facts").append(
      element("div", {}, element("dt", {}, label), element("dd", { className }, value)),
    );
  }
  graphs.forEach((graph, side) => {
    const caption = graphs.length > 1 ? element("figcaption", {}, page.sides[side][0]) : "";
    byId("graphs").append(element("figure", {}, caption, graph.window));
  });
  const isSingle = page.layout === "single";
  byId("lines").hidden = !isSingle;
  byId("sides").hidden = page.layout !== "diff";
  processList.hidden = !isSingle || page.processes.length < 2;
  threadList.hidden = !isSingle || page.threads.length <= page.processes.length;
  processList.add(new Option("All processes", "-1"));
  for (const [index, name] of page.processes.entries())
    processList.add(new Option(name, `${index}`));
  threadList.add(new Option("All threads", "-1"));
  for (const [index, [name]] of page.threads.entries())
    threadList.add(new Option(name, `${index}`));

  processList.onchange = () => update({ process: Number(processList.value), thread: -1 });
  threadList.onchange = () => update({ thread: Number(threadList.value) });
  searchBox.oninput = () => update({ search: searchBox.value }, "tweak");
  byId("inverted").onclick = toggleInverted;
  byId("lines").onclick = toggleLines;
  byId("theme").onclick = toggleTheme;
  byId("reset").onclick = () =>
    update({ zoom: "", search: "", from: 0, to: 0, process: -1, thread: -1 });
  addEventListener("keydown", pressShortcut);
  prefersDark.onchange = drawPage;

  const divider = byId("divider");
  divider.onpointerdown = ({ pointerId }) => divider.setPointerCapture(pointerId);
  divider.onpointermove = ({ pointerId, clientY }) => {
    if (!divider.hasPointerCapture(pointerId)) return;
    const height = Math.min(innerHeight - clientY - divider.offsetHeight / 2, innerHeight * 0.7);
    byId("panels").style.height = `${Math.max(height, 0)}px`;
  };
}

function drawControls() {
  /** @type {[string, string][]} */
  const views = page.views.map((view) => [view, view[0].toUpperCase() + view.slice(1)]);
  showSwitch(byId("views"), views, state.view, chooseView);
  const sides = Object.entries(["Before", "After"]);
  showSwitch(byId("sides"), sides, `${state.side}`, (side) => update({ side: Number(side) }));
  byId("inverted").ariaPressed = `${state.inverted}`;
  byId("lines").ariaPressed = `${state.lines}`;
  processList.value = `${state.process}`;
  threadList.value = `${state.thread}`;
  page.threads.forEach(([, process], thread) => {
    threadList.options[thread + 1].hidden = ![-1, process].includes(state.process);
  });
  if (searchBox.value !== state.search) searchBox.value = state.search;

  const isFiltered = state.to > 0 || state.process >= 0 || state.thread >= 0;
  const range = state.to
    ? ` from ${duration(state.from / 1e6)} to ${duration(state.to / 1e6)}`
    : "";
  byId("scope").textContent = isFiltered ? counted(weights().wholes[0], "sample") + range : "";
  byId("reset").hidden = !(isFiltered || state.zoom || state.search);
  byId("matched").textContent = describeMatches();
}

function describeMatches() {
  const [found, { tree, sides, wholes }] = [matches(), weights()];
  if (!found) return "";
  const shares = sides.map(({ total }, side) => {
    const [count] = totalsBy(tree, total, 1, (node) => (found[tree.func[node]] ? 0 : -1));
    return percent(count / wholes[side]) || "0%";
  });
  const times = functionTimes();
  const present = found.filter(
    (isFound, func) => isFound && times.some(({ total }) => total[func]),
  );
  return present.length
    ? `${shares.join(" → ")} in ${counted(present.length, "function")}`
    : "No match";
}

const keysInUse = new Set(functions.map((_, func) => paletteKey(func)));

function drawLegend() {
  const kinds = Object.entries(PALETTE).filter(([key, [text]]) => text && keysInUse.has(key));
  const changes = [
    [changeColour({ size: 0.2, isNoise: false }), "Larger share after"],
    [changeColour({ size: -0.2, isNoise: false }), "Smaller share after"],
    [changeColour({ size: 0, isNoise: true }), "Within sampling noise (~)"],
  ];
  const graph =
    page.layout === "diff" ? changes : kinds.map(([key, [text]]) => [colourOf(key), text]);
  const parts = [...PARTS.map((part) => [partColour(part), part]), ["var(--rule)", "in calls"]];
  const item = (/** @type {string[]} */ [colour, text]) => element("li", {}, swatch(colour), text);
  const lines = [
    element("li", { className: "gap" }),
    element("li", {}, "Time of a line:"),
    ...parts.map(item),
  ];
  byId("legend").replaceChildren(...graph.map(item), ...(page.layout === "single" ? lines : []));
}

function drawPage() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  drawControls();
  drawLegend();
  drawTimeline();
  for (const graph of graphs) graph.draw();
  drawTable();
  drawDetails();
}

setUpControls();
setUpTimeline();
watchState(drawPage);
graphs[0].window.focus({ preventScroll: true, focusVisible: false });
document.body.dataset.ready = "true";
dispatchEvent(new Event("ready"));
