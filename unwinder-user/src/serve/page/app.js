// Fills the page from the API, and turns what the user does into a new state.

import { Chart, colour, nameOf, spanOf } from "./chart.js";
import { changeState, iso, parameters, readState } from "./state.js";

/** @typedef {import("./state.js").State} State */
/** @typedef {import("./state.js").Span} Span */
/** @typedef {import("./chart.js").Timeline} Timeline */

const HINT = "Drag across the chart to pick a range. Click a name to see it alone.";
/** More would only be slivers, and make the flame graph slow. */
const MAX_STACKS = "20000";
const REFRESH_MILLISECONDS = 10_000;

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

const page = {
  by: element("by", HTMLSelectElement),
  chart: element("chart", SVGSVGElement),
  compare: element("compare", HTMLButtonElement),
  conditions: element("conditions", HTMLElement),
  download: element("download", HTMLAnchorElement),
  filter: element("filter", HTMLSelectElement),
  from: element("from", HTMLInputElement),
  legend: element("legend", HTMLElement),
  presets: [...element("presets", HTMLElement).querySelectorAll("button")],
  range: element("range", HTMLFormElement),
  readout: element("readout", HTMLElement),
  status: element("status", HTMLElement),
  to: element("to", HTMLInputElement),
  view: document.createElement("iframe"),
  zoom: element("zoom", HTMLButtonElement),
};

/** Ends the requests of a state that has been left. */
let requests = new AbortController();
/** @type {Timeline | null} */
let timeline = null;

/**
 * @param {string} path
 * @param {URLSearchParams} query
 */
function address(path, query) {
  // Relative to the page, for a proxy that serves it under a prefix; never with its credentials.
  return new URL(`api/v1/${path}?${query}`, location.origin + location.pathname).href;
}

/**
 * @param {string} path
 * @param {URLSearchParams} query
 */
async function ask(path, query) {
  const response = await fetch(address(path, query), { signal: requests.signal });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** @param {string} text */
function say(text, isError = false) {
  page.status.textContent = text;
  page.status.classList.toggle("error", isError);
}

/** @param {Error} error */
function complain(error) {
  if (error.name === "AbortError") return;
  say(error instanceof TypeError ? "The server does not answer." : error.message, true);
}

/**
 * @param {string} text
 * @param {string} title
 * @param {Partial<State>} change
 */
function button(text, title, change) {
  const made = Object.assign(document.createElement("button"), { textContent: text, title });
  made.onclick = () => changeState(change);
  return made;
}

/** @param {State} state */
async function loadTimeline({ since, until, by, where }) {
  // A chart of the last hour ends now, even if the agent stopped earlier.
  const query = parameters({ since, until: until || (since && "now"), by }, where);
  /** @type {Timeline} */
  const loaded = await ask("timeline", query);
  timeline = loaded;
  return loaded;
}

function drawTimeline() {
  if (!timeline) return;
  const { by, where, range, baseline } = readState();
  const chart = new Chart(page.chart, timeline);
  if (baseline) chart.mark(baseline, "baseline");
  if (range) chart.mark(range, "range");
  page.readout.textContent = HINT;
  chart.listen(
    (picked) => changeState({ range: picked }),
    (text) => (page.readout.textContent = text || HINT),
  );
  const others = where.filter((condition) => !condition.startsWith(`${by}=`));
  const entries = timeline.series.map((series, rank) => {
    const condition = `${by}=${series.value}`;
    const entry = button(nameOf(series), `Only ${condition}`, { where: [...others, condition] });
    const swatch = document.createElement("i");
    swatch.style.background = colour(rank);
    entry.prepend(swatch);
    entry.disabled = series.value === null;
    return entry;
  });
  page.legend.replaceChildren(...entries);
}

/** @param {State} state */
async function showLabels({ since, until, by, where }) {
  /** @type {{ labels: Record<string, string[]> }} */
  const { labels } = await ask("labels", parameters({ since, until }, []));
  const keys = new Set([by, ...Object.keys(labels), "pid", "thread"]);
  page.by.replaceChildren(
    ...[...keys].sort().map((key) => new Option(key, key, false, key === by)),
  );
  const groups = Object.entries(labels).map(([key, values]) => {
    const group = Object.assign(document.createElement("optgroup"), { label: key });
    const unused = values.filter((value) => !where.includes(`${key}=${value}`));
    for (const value of unused) group.append(new Option(value, `${key}=${value}`));
    return group;
  });
  page.filter.replaceChildren(new Option("Add a label…", ""), ...groups);
}

/** @param {State} state */
function showControls({ since, until, where, range, baseline }) {
  for (const preset of page.presets) {
    preset.ariaPressed = `${preset.dataset.since === since && !until}`;
  }
  const chips = where.map((condition) =>
    button(`${condition} ×`, "Remove", { where: where.filter((other) => other !== condition) }),
  );
  page.conditions.replaceChildren(...chips);
  page.zoom.disabled = !range;
  page.compare.disabled = !range && !baseline;
  page.compare.textContent = baseline ? "Stop comparing" : "Compare with…";
}

/**
 * @param {State} state
 * @param {Span} span
 */
function showView({ where, range, baseline }, [start, end]) {
  const local = (/** @type {number} */ time) =>
    iso(time - new Date(time).getTimezoneOffset() * 60_000).slice(0, 19);
  [page.from.value, page.to.value] = [local(start), local(end)];
  const span = { since: iso(start), until: iso(end) };
  page.download.href = address("profile", parameters(span, where));
  if (baseline && !range) return say("Now drag the range to compare with the baseline.");
  const before = baseline && { before_since: iso(baseline[0]), before_until: iso(baseline[1]) };
  const query = parameters({ ...span, ...before, format: "html", max_stacks: MAX_STACKS }, where);
  say("Loading…");
  page.view.onload = () => {
    const view = page.view.contentDocument;
    if (!view) return say("The server does not answer.", true);
    if (view.contentType === "application/json") {
      return say(JSON.parse(view.querySelector("pre")?.textContent ?? "{}").error, true);
    }
    page.view.hidden = false;
    say(baseline ? "Changes since the baseline (dashed)." : "");
  };
  page.view.src = address(baseline ? "diff" : "profile", query);
  document.body.append(page.view);
}

/** A new frame for each view, since loading another into the old one would enter the history. */
function removeView() {
  page.view.remove();
  const fresh = { id: "view", title: "Flame graph", hidden: true };
  page.view = Object.assign(document.createElement("iframe"), fresh);
}

async function show() {
  requests.abort();
  requests = new AbortController();
  const state = readState();
  showControls(state);
  const [loaded] = await Promise.all([loadTimeline(state), showLabels(state)]);
  drawTimeline();
  removeView();
  if (loaded.series.length > 0 || state.range)
    return showView(state, state.range ?? spanOf(loaded));
  const { newest } = await ask("status", new URLSearchParams());
  const ends = `The store ends at ${new Date(newest).toLocaleString()}.`;
  say(newest ? `No sample matches here. ${ends}` : "The agent has not stored an interval yet.");
}

/** Keeps a chart that ends now up to date, and leaves the flame graph as the user has it. */
async function refresh() {
  const state = readState();
  if (state.until || document.hidden || page.chart.matches(":hover")) return;
  if (timeline?.series.length === 0) return show();
  if ((timeline?.step_seconds ?? 0) > 120) return;
  await loadTimeline(state);
  drawTimeline();
}

for (const preset of page.presets) {
  preset.onclick = () => changeState({ since: preset.dataset.since ?? "", until: "", range: null });
}
page.by.onchange = () => changeState({ by: page.by.value });
page.filter.onchange = () => changeState({ where: [...readState().where, page.filter.value] });
page.zoom.onclick = () => {
  const { range } = readState();
  if (range) changeState({ since: iso(range[0]), until: iso(range[1]), range: null });
};
page.compare.onclick = () => {
  const { range, baseline } = readState();
  changeState(baseline ? { baseline: null } : { baseline: range, range: null });
};
page.range.onsubmit = (event) => {
  event.preventDefault();
  const [start, end] = [Date.parse(page.from.value), Date.parse(page.to.value)];
  if (start >= end) return say("The range must end after it starts.", true);
  const [first, last] = timeline ? spanOf(timeline) : [0, 0];
  const around = { since: iso(start - 2 * (end - start)), until: iso(end + 2 * (end - start)) };
  changeState({ range: [start, end], ...(start >= first && end <= last ? {} : around) });
};
addEventListener("hashchange", () => show().catch(complain));
addEventListener("resize", drawTimeline);
setInterval(() => refresh().catch(complain), REFRESH_MILLISECONDS);
show().catch(complain);
