// The sortable table of functions, or of Python lines.
import { markColour, paletteKey } from "./colours.js";
import { frames, functions, page, sourceOf } from "./data.js";
import { byId, element, showSwitch, span, swatch } from "./dom.js";
import { amount, changeOf, percent } from "./figures.js";
import { state, update } from "./state.js";
import { partColour } from "./timeline.js";
import { cached, functionTimes, lineTimes, matches, PARTS, weights } from "./weights.js";

const MOST_ROWS = 200;

/**
 * @typedef {object} Column
 * @property {string} id
 * @property {string} title
 * @property {string} className
 * @property {(row: number) => number | string} rank Large numbers come first.
 * @property {(row: number) => HTMLElement} cell
 */

/**
 * A share, with a meter behind it.
 * @param {number} count
 * @param {number} whole
 * @param {number} side
 */
export function shareCell(count, whole, side) {
  const title = amount(count, whole, side);
  const cell = element("td", { className: "figure", title }, percent(count / whole));
  cell.style.setProperty("--share", `${(100 * count) / (whole || 1)}%`);
  return cell;
}

/** @param {number} func */
export function functionName(func, place = functions[func].short) {
  return [swatch(markColour(paletteKey(func))), functions[func].name, span("place", place)];
}

/** @param {number} func */
export function nameCell(func) {
  const { name, path } = functions[func];
  return element("td", { title: `${name}\n${path}` }, ...functionName(func));
}

/**
 * A line's time as a bar of PARTS, then in grey what the Python functions that it calls took.
 * @param {number} frame
 * @param {number} fullWidth The count that would fill the cell.
 * @param {boolean} withCalls
 */
export function splitCell(frame, fullWidth, withCalls) {
  const { parts, own, total, whole } = lineTimes();
  const pieces = PARTS.map((name, part) => ({
    name,
    count: parts[part][frame],
    colour: partColour(name),
  }));
  const calls = { name: "in calls", count: total[frame] - own[frame], colour: "var(--rule)" };
  const shown = [...pieces, ...(withCalls ? [calls] : [])].filter(({ count }) => count > 0);
  const bar = element("div", { className: "bar" });
  for (const { count, colour } of shown) {
    bar.appendChild(swatch(colour, "")).style.width = `${(100 * count) / fullWidth}%`;
  }
  const title = shown.map(({ name, count }) => `${name}: ${amount(count, whole, 0)}`).join("\n");
  return element("td", { className: "split", title }, bar);
}

/**
 * A row that selects a function when it is clicked, or reached with the keys.
 * @param {number} func
 * @param {number} line
 * @param {HTMLElement[]} cells
 */
export function choosingRow(func, line, cells) {
  const row = element("tr", { tabIndex: -1, onclick: () => update({ func, line }) }, ...cells);
  row.onkeydown = (event) => {
    const next = { ArrowUp: row.previousElementSibling, ArrowDown: row.nextElementSibling }[
      event.key
    ];
    if (event.key === "Enter") row.click();
    if (!(next instanceof HTMLElement)) return;
    event.preventDefault();
    next.focus();
    if (row.closest("#table")) next.click();
  };
  return row;
}

/** @type {(id: string, title: string, counts: Float64Array, side: number) => Column} */
const shareColumn = (id, title, counts, side) => ({
  id,
  title,
  className: "figure",
  rank: (row) => counts[row],
  cell: (row) => shareCell(counts[row], weights().wholes[side], side),
});

/** @type {(id: "own" | "total", title: string) => Column} */
function changeColumn(id, title) {
  const [[first, second], { wholes }] = [functionTimes(), weights()];
  const change = (/** @type {number} */ func) =>
    changeOf([first[id][func], second[id][func]], wholes);
  return {
    id: `${id}-change`,
    title,
    className: "figure",
    rank: (func) => Math.abs(change(func).size) + Number(!change(func).isNoise),
    cell: (func) => {
      const { size, isNoise, text } = change(func);
      const tone = isNoise ? "faint" : size > 0 ? "grew" : "shrank";
      return element(
        "td",
        { className: `figure ${tone}`, title: isNoise ? "Within sampling noise" : "" },
        text,
      );
    },
  };
}

function functionTable() {
  const times = functionTimes();
  const sideNames = page.layout === "diff" ? ["Before", "After"] : page.sides.map(([name]) => name);
  /** @type {Column[]} */
  const columns =
    times.length === 1
      ? [
          shareColumn("self", "Self", times[0].own, 0),
          shareColumn("total", "Total", times[0].total, 0),
        ]
      : [
          changeColumn("own", "Δ self"),
          ...times.map(({ own }, side) => shareColumn(`self-${side}`, sideNames[side], own, side)),
          changeColumn("total", "Δ total"),
        ];
  columns.push({
    id: "name",
    title: "Function",
    className: "",
    rank: (func) => functions[func].name,
    cell: nameCell,
  });
  const rows = [...functions.keys()].filter((func) => times.some(({ total }) => total[func]));
  return { columns, rows, choice: (/** @type {number} */ func) => ({ func, line: 0 }) };
}

function lineTable() {
  const { own, total, parts } = lineTimes();
  const choice = (/** @type {number} */ frame) => ({
    func: frames.func[frame],
    line: frames.line[frame],
  });
  const rows = [...own.keys()].filter(
    (frame) => total[frame] && functions[frames.func[frame]].kind === "python",
  );
  const largest = rows.reduce((most, frame) => Math.max(most, own[frame]), 1);
  const place = (/** @type {number} */ frame) =>
    `${functions[frames.func[frame]].short}:${frames.line[frame]}`;
  /** @param {number} frame */
  const cell = (frame) => {
    const { func, line } = choice(frame);
    const code = sourceOf(func)?.[line - 1]?.trim() || functions[func].name;
    return element("td", { title: code }, span("faint", `${place(frame)}  `), span("code", code));
  };
  /** @type {Column[]} */
  const columns = [
    shareColumn("self", "Own", own, 0),
    shareColumn("total", "Total", total, 0),
    {
      id: "split",
      title: "Where",
      className: "split",
      rank: (frame) => parts[0][frame],
      cell: (frame) => splitCell(frame, largest, false),
    },
    { id: "name", title: "Line", className: "", rank: place, cell },
  ];
  return { columns, rows, choice };
}

/**
 * @param {Column} column
 * @param {Column} sorted
 */
function columnHeading(column, sorted) {
  const isReversed = state.sort.startsWith("-");
  const sort = column === sorted && !isReversed ? `-${column.id}` : column.id;
  const onclick = () => {
    update({ sort }, "tweak");
    byId(`sort-${column.id}`).focus();
  };
  const button = element("button", { id: `sort-${column.id}`, onclick }, column.title);
  const heading = element("th", { className: column.className }, button);
  if (column === sorted)
    heading.ariaSort = isReversed === (column.id === "name") ? "descending" : "ascending";
  return heading;
}

/** Fills the table, and returns what each row selects. */
const filledTable = cached(
  () => [weights(), matches(), state.tab, state.sort, document.documentElement.dataset.theme],
  () => {
    const { columns, rows, choice } = state.tab === "lines" ? lineTable() : functionTable();
    const found = matches();
    const sorted = columns.find(({ id }) => id === state.sort.replace(/^-/, "")) ?? columns[0];
    const direction = (state.sort.startsWith("-") ? -1 : 1) * (sorted.id === "name" ? 1 : -1);
    const ranked = rows
      .filter((row) => !found || found[choice(row).func])
      .map((row) => ({ row, rank: sorted.rank(row), second: Number(columns[1].rank(row)) }))
      .sort(
        (a, b) =>
          direction * (Number(a.rank > b.rank) - Number(a.rank < b.rank)) || b.second - a.second,
      );
    const shown = ranked.slice(0, MOST_ROWS).map(({ row }) => {
      const { func, line } = choice(row);
      return {
        func,
        line,
        element: choosingRow(
          func,
          line,
          columns.map(({ cell }) => cell(row)),
        ),
      };
    });
    const rest = ranked.length - shown.length;
    const note = rest
      ? `${rest.toLocaleString("en")} more. Search to find one.`
      : shown.length
        ? ""
        : "Nothing to list.";
    byId("table").replaceChildren(
      element("thead", {}, element("tr", {}, ...columns.map((it) => columnHeading(it, sorted)))),
      element("tbody", {}, ...shown.map((row) => row.element)),
      element(
        "tfoot",
        {},
        element("tr", {}, element("td", { className: "note", colSpan: columns.length }, note)),
      ),
    );
    return shown;
  },
);

const hasPythonLines = frames.line.some(
  (line, frame) => line && functions[frames.func[frame]].kind === "python",
);

export function drawTable() {
  /** @type {[string, string][]} */
  const tabs = [
    ["functions", "Functions"],
    ["lines", "Python lines"],
  ];
  byId("tabs").hidden = !hasPythonLines;
  showSwitch(byId("tabs"), tabs, state.tab, (tab) => update({ tab, sort: "" }));
  const rows = filledTable();
  const chosen = rows.find(
    ({ func, line }) => func === state.func && [0, state.line].includes(line),
  );
  for (const row of rows) {
    row.element.className = row === chosen ? "chosen" : "";
    row.element.tabIndex = row === (chosen ?? rows[0]) ? 0 : -1;
  }
}
