// What the reader has chosen. It lives in the address's fragment, so a link keeps it.
import { functions, page } from "./data.js";

const DEFAULTS = {
  view: page.view,
  inverted: false,
  lines: false,
  /** Of a diff: the profile that gives the widths. */
  side: page.layout === "diff" ? 1 : 0,
  process: -1,
  thread: -1,
  /** In microseconds; a range that ends at zero is the whole recording. */
  from: 0,
  to: 0,
  search: "",
  /** The keys of the cells from the root to the one that fills the width, joined by dots. */
  zoom: "",
  func: -1,
  line: 0,
  tab: "functions",
  /** The table's column; a leading minus reverses it. */
  sort: "",
  theme: "",
};

/** @typedef {typeof DEFAULTS} State */

export const state = { ...DEFAULTS };

/** @type {() => void} */
let redraw = () => {};

function readFragment() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, usual]) => {
    const text = given.get(key);
    if (text === null) return [key, usual];
    if (typeof usual === "number") return [key, /^\d+$/.test(text) ? Number(text) : usual];
    return [key, typeof usual === "boolean" ? text === "true" : text];
  });
  Object.assign(state, Object.fromEntries(entries));
  // The link may have been made for another profile.
  if (!page.views.includes(state.view)) state.view = DEFAULTS.view;
  if (!page.sides[state.side]) state.side = DEFAULTS.side;
  if (!page.processes[state.process]) state.process = -1;
  if (!page.threads[state.thread]) state.thread = -1;
  if (!functions[state.func]) state.func = -1;
  redraw();
}

/** @param {() => void} listener Runs now, and after each change. */
export function watchState(listener) {
  redraw = listener;
  addEventListener("popstate", readFragment);
  readFragment();
}

/**
 * @param {Partial<State>} changes
 * @param {"step" | "tweak"} kind The browser's Back button undoes a step.
 */
export function update(changes, kind = "step") {
  Object.assign(state, changes);
  redraw();
  /** @type {Record<string, unknown>} */
  const usual = DEFAULTS;
  const chosen = Object.entries(state).filter(([key, value]) => value !== usual[key]);
  const fragment = `#${new URLSearchParams(chosen.map(([key, value]) => [key, `${value}`]))}`;
  try {
    history[kind === "step" ? "pushState" : "replaceState"](null, "", fragment);
  } catch {
    // A sandboxed frame has no history, and some browsers limit how often it may change.
  }
}
