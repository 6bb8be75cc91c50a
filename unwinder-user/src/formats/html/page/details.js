// One function: its source with the time of each line, its callers and its callees.
import { frames, functions, page, sourceOf } from "./data.js";
import { byId, element, span } from "./dom.js";
import { amount, percent } from "./figures.js";
import { state } from "./state.js";
import { choosingRow, functionName, nameCell, shareCell, splitCell } from "./table.js";
import { attribution, cached, functionTimes, lineTimes, totalsBy, weights } from "./weights.js";

const MOST_RELATIVES = 30;
/** Unsampled lines shown around a sampled one. */
const CONTEXT = 12;

/** Until the reader picks one: the Python function whose own lines cost most, else the top leaf. */
const defaultFunction = cached(
  () => [weights()],
  () => {
    const { own, total } = functionTimes()[state.side];
    const byPython = new Float64Array(functions.length);
    lineTimes().own.forEach((count, frame) => {
      const func = frames.func[frame];
      if (functions[func].kind === "python" && total[func]) byPython[func] += count;
    });
    const costs = byPython.some(Boolean) ? byPython : own;
    return costs.reduce((best, cost, func) => (cost > (costs[best] ?? 0) ? func : best), -1);
  },
);

/**
 * @param {string} title
 * @param {(node: number) => number} relativeOf
 */
function relatives(title, relativeOf) {
  const { tree, sides, wholes } = weights();
  const counts = totalsBy(tree, sides[state.side].total, functions.length, relativeOf);
  const rows = [...counts.keys()]
    .filter((func) => counts[func])
    .sort((a, b) => counts[b] - counts[a])
    .slice(0, MOST_RELATIVES)
    .map((func) =>
      choosingRow(func, 0, [
        shareCell(counts[func], wholes[state.side], state.side),
        nameCell(func),
      ]),
    );
  if (!rows.length) return "";
  rows[0].tabIndex = 0;
  const headings = element(
    "tr",
    {},
    element("th", { className: "figure" }, "Total"),
    element("th", {}, title),
  );
  const table = element(
    "table",
    { id: title.toLowerCase() },
    element("thead", {}, headings),
    element("tbody", {}, ...rows),
  );
  return element("div", { className: "scroll" }, table);
}

/**
 * For each frame of `func`, the function outside Python that takes most of its own time, if any does.
 * @param {number} func
 */
function mainLeaves(func) {
  const [{ tree, python }, { byNode, own }] = [attribution(), lineTimes()];
  /** @type {Map<number, Map<number, number>>} */
  const byFrame = new Map();
  byNode.forEach((count, node) => {
    const frame = python[node];
    if (!count || frames.func[frame] !== func || frame === tree.frame[node]) return;
    const leaves = byFrame.get(frame) ?? new Map();
    byFrame.set(frame, leaves.set(tree.func[node], (leaves.get(tree.func[node]) ?? 0) + count));
  });
  const hints = [...byFrame].flatMap(([frame, leaves]) => {
    const [leaf, count] = [...leaves].reduce((best, next) => (next[1] > best[1] ? next : best));
    const share = count / own[frame];
    const hint = `${percent(share)} in ${functions[leaf].name}`;
    return share >= 0.3 && count >= 5 ? [/** @type {const} */ ([frame, hint])] : [];
  });
  return new Map(hints);
}

/**
 * The sampled lines, with their neighbours where there is source.
 * @param {number[]} sampled
 * @param {number} firstLine
 * @param {string[]} source
 */
function linesToShow(sampled, firstLine, source) {
  const shown = new Set(sampled);
  const indent = (/** @type {number} */ line) => (source[line - 1] ?? "").search(/\S/);
  if (indent(firstLine) >= 0) shown.add(firstLine);
  for (const line of source.length ? sampled : []) {
    for (let near = Math.max(line - CONTEXT, firstLine, 1); near < line; near++) shown.add(near);
    for (let near = line + 1; near <= Math.min(line + CONTEXT, source.length); near++) {
      if (indent(near) >= 0 && indent(near) <= indent(firstLine)) break;
      shown.add(near);
    }
  }
  // Of a run of blank lines, the break in the numbers says enough.
  const isKept = (/** @type {number} */ line) =>
    sampled.includes(line) ||
    indent(line) >= 0 ||
    (shown.has(line + 1) && indent(line + 1) >= 0 && indent(line - 1) >= 0);
  return [...shown].filter(isKept).sort((a, b) => a - b);
}

/** @param {number} func */
function sourceTable(func) {
  const { total, whole } = lineTimes();
  const own = [...total.keys()].filter(
    (frame) => frames.func[frame] === func && frames.line[frame] && total[frame],
  );
  if (!own.length) return undefined;
  const frameAt = new Map(own.map((frame) => [frames.line[frame], frame]));
  const hottest = own.reduce((best, frame) => (total[frame] > total[best] ? frame : best));
  const [source, hints, { firstLine }] = [sourceOf(func) ?? [], mainLeaves(func), functions[func]];
  const margin = (source[firstLine - 1] ?? "").match(/^\s*/)?.[0] ?? "";
  const rows = linesToShow([...frameAt.keys()], firstLine, source).map((line) => {
    const frame = frameAt.get(line) ?? -1;
    const text = source[line - 1] ?? "";
    const code = text.startsWith(margin) ? text.slice(margin.length) : text;
    const hint = hints.get(frame) ?? "";
    const isChosen = line === (frameAt.has(state.line) ? state.line : frames.line[hottest]);
    return element(
      "tr",
      { className: frame < 0 ? "cold" : isChosen ? "chosen" : "" },
      ...(frame < 0
        ? [element("td"), element("td")]
        : [shareCell(total[frame], whole, 0), splitCell(frame, total[hottest], true)]),
      element("td", { className: "number" }, `${line}`),
      element(
        "td",
        { className: "code", title: `${code.trim()}\n${hint}`.trim() },
        code,
        span("hint", hint),
      ),
    );
  });
  const headings = [
    ["figure", "Total"],
    ["split", "Where"],
    ["number", ""],
    ["", source.length ? "Source" : "Source is not in this profile"],
  ].map(([className, text]) => element("th", { className }, text));
  const table = element(
    "table",
    { id: "source" },
    element("thead", {}, element("tr", {}, ...headings)),
    element("tbody", {}, ...rows),
  );
  return element("div", { className: "scroll source" }, table);
}

/** @param {number} func */
function summaryOf(func) {
  const { wholes } = weights();
  return functionTimes().map(({ own, total }, side) =>
    element(
      "p",
      {},
      span("faint", `${page.sides[side][0]} Total `),
      amount(total[func], wholes[side], side),
      span("faint", "\u2003Self "),
      amount(own[func], wholes[side], side),
    ),
  );
}

export const drawDetails = cached(
  () => [weights(), state.func, state.line, state.side, document.documentElement.dataset.theme],
  () => {
    const panel = byId("details");
    const func = state.func >= 0 ? state.func : defaultFunction();
    if (func < 0) return panel.replaceChildren(element("p", { className: "note" }, "No samples."));
    const { tree } = weights();
    const above = (/** @type {number} */ node) => tree.func[tree.parent[node]];
    const callers = relatives("Callers", (node) => (tree.func[node] === func ? above(node) : -1));
    const callees = relatives("Callees", (node) => (above(node) === func ? tree.func[node] : -1));
    const source = sourceTable(func);
    const lists = element("div", { className: "relatives" }, callers, callees);
    const { name, path, firstLine } = functions[func];
    const place = firstLine && path === functions[func].file ? `${path}:${firstLine}` : path;
    const hadFocus = panel.contains(document.activeElement);
    panel.replaceChildren(
      element("h2", { title: `${name}\n${place}` }, ...functionName(func, place)),
      ...summaryOf(func),
      element("div", { className: "columns" }, source ?? "", lists),
    );
    const [chosen, first] = [".chosen", "tr[tabindex]"].map((row) => panel.querySelector(row));
    if (source && chosen instanceof HTMLElement)
      source.scrollTop = chosen.offsetTop - source.clientHeight / 2;
    if (hadFocus && first instanceof HTMLElement) first.focus();
  },
);
