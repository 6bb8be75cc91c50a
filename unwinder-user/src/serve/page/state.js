// What the page shows. It lives in the address, so that a view can be shared and Back works.

/** @typedef {[number, number]} Span Start and end, in milliseconds since the epoch. */

/**
 * @typedef {object} State
 * @property {string} since The chart's start, as the API takes it; empty for the oldest data.
 * @property {string} until The chart's end; empty for now.
 * @property {string} by The label that colours the chart.
 * @property {string[]} where
 * @property {Span | null} range The flame graph's span, if it is not the whole chart.
 * @property {Span | null} baseline The span that `range` is compared with.
 */

/** @returns {State} */
export function readState() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return {
    since: fields.get("since") ?? "1h",
    until: fields.get("until") ?? "",
    by: fields.get("by") ?? "service",
    where: fields.getAll("where"),
    range: parseSpan(fields.get("range")),
    baseline: parseSpan(fields.get("baseline")),
  };
}

/**
 * Changes the address, which redraws the page.
 * @param {Partial<State>} change
 */
export function changeState(change) {
  const { since, until, by, where, range, baseline } = { ...readState(), ...change };
  const spans = { range: range?.map(iso).join("/"), baseline: baseline?.map(iso).join("/") };
  const fields = parameters({ until, by, ...spans }, where);
  fields.set("since", since);
  const hash = `#${fields}`;
  if (hash === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  location.hash = hash;
}

/**
 * @param {Record<string, string | undefined>} fields Empty ones are left out.
 * @param {string[]} where
 */
export function parameters(fields, where) {
  const result = new URLSearchParams(where.map((condition) => ["where", condition]));
  for (const [name, value] of Object.entries(fields)) {
    if (value) result.set(name, value);
  }
  return result;
}

/** @param {number} time */
export function iso(time) {
  return new Date(time).toISOString();
}

/**
 * @param {string | null} text
 * @returns {Span | null}
 */
function parseSpan(text) {
  const [start = NaN, end = NaN] = (text ?? "").split("/").map(Date.parse);
  return start < end ? [start, end] : null;
}
