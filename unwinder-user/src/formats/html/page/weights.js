// Sums of the samples that pass the reader's filters.
import { frames, functions, page, samples, treeOf } from "./data.js";
import { state } from "./state.js";

/** Where a sample's time went, from the point of view of the innermost Python line. */
export const PARTS = ["interpreter", "native", "kernel"];

/** Sorting, and the C modules that a build may link into the interpreter's own file. */
const BUILT_IN =
  /^(_[a-z0-9]+_|(sre|os|zlib|math|binascii|encoder|scanner)_|list_sort|builtin_sorted)/;

/**
 * Remembers the last result for as long as `inputs` gives the same values.
 * @template T
 * @param {() => unknown[]} inputs
 * @param {() => T} compute
 * @returns {() => T}
 */
export function cached(inputs, compute) {
  /** @type {{from: unknown[], value: T} | undefined} */
  let last;
  return () => {
    const from = inputs();
    if (!last?.from.every((input, at) => input === from[at])) last = { from, value: compute() };
    return last.value;
  };
}

export const shownThreads = cached(
  () => [state.process, state.thread],
  () =>
    page.threads.map(
      ([, process], thread) =>
        [-1, process].includes(state.process) && [-1, thread].includes(state.thread),
    ),
);

/**
 * Counts by node: `own` with the node as the leaf, `total` with it or anything below it.
 * @param {import("./data.js").Tree} tree
 * @param {number} side
 */
function weigh(tree, side) {
  const shown = page.sides.length === 1 ? shownThreads() : page.sides.map((_, at) => at === side);
  const [from, to] = [state.from, state.to || Number.POSITIVE_INFINITY];
  const own = new Float64Array(tree.parent.length);
  for (let index = 0; index < tree.leaf.length; index++) {
    const time = samples.time[index];
    if (shown[samples.thread[index]] && time >= from && time < to) {
      own[tree.leaf[index]] += samples.count[index];
    }
  }
  const total = own.slice();
  for (let node = total.length - 1; node > 0; node--) total[tree.parent[node]] += total[node];
  return { own, total };
}

const filters = () => [shownThreads(), state.from, state.to];

/** The chosen view's tree, with the counts of each side. */
export const weights = cached(
  () => [state.view, ...filters()],
  () => {
    const tree = treeOf(state.view);
    const sides = page.sides.map((_, side) => weigh(tree, side));
    return { tree, sides, wholes: sides.map(({ total }) => total[0]) };
  },
);

/**
 * Totals by key. A sample counts once for a key, however often recursion repeats it.
 * @param {import("./data.js").Tree} tree
 * @param {Float64Array} total
 * @param {number} keys
 * @param {(node: number) => number} keyOf Negative for none.
 */
export function totalsBy(tree, total, keys, keyOf) {
  const sums = new Float64Array(keys);
  const countedUntil = new Int32Array(keys);
  for (let node = 1; node < total.length; node = total[node] ? node + 1 : tree.end[node]) {
    const key = keyOf(node);
    if (key >= 0 && node >= countedUntil[key]) {
      sums[key] += total[node];
      countedUntil[key] = tree.end[node];
    }
  }
  return sums;
}

/** Counts by function, for each side. */
export const functionTimes = cached(
  () => [weights()],
  () => {
    const { tree, sides } = weights();
    return sides.map((side) => {
      const own = new Float64Array(functions.length);
      for (let node = 1; node < side.own.length; node++) own[tree.func[node]] += side.own[node];
      return { own, total: totalsBy(tree, side.total, own.length, (node) => tree.func[node]) };
    });
  },
);

/**
 * For each node of the mixed view, the innermost Python frame (or -1) and the index in PARTS.
 * CPython's own code counts as native when a library called it.
 */
export const attribution = cached(
  () => [],
  () => {
    const tree = treeOf("mixed");
    const python = new Int32Array(tree.parent.length).fill(-1);
    const part = new Uint8Array(tree.parent.length);
    /** @type {Record<string, number>} */
    const byKind = { python: 0, native: 1, generated: 1, kernel: 2 };
    const parts = Int8Array.from(functions, ({ kind, name }) =>
      kind === "interpreter" && BUILT_IN.test(name) ? byKind.native : (byKind[kind] ?? -1),
    );
    for (let node = 1; node < part.length; node++) {
      const [parent, own] = [tree.parent[node], parts[tree.func[node]]];
      python[node] = own === 0 ? tree.frame[node] : python[parent];
      part[node] = own >= 0 ? own : python[node] < 0 ? 0 : part[parent];
    }
    return { tree, python, part };
  },
);

/** Counts by frame, whatever the view: `parts` leaves out the Python functions that a line calls. */
export const lineTimes = cached(filters, () => {
  const { tree, python, part } = attribution();
  const { own, total } = weigh(tree, state.side);
  const parts = PARTS.map(() => new Float64Array(frames.func.length));
  for (let node = 1; node < own.length; node++) {
    if (!own[node]) continue;
    if (python[node] >= 0) parts[part[node]][python[node]] += own[node];
    if (python[node] !== tree.frame[node]) parts[part[node]][tree.frame[node]] += own[node];
  }
  return {
    parts,
    own: parts[0].map((count, frame) => count + parts[1][frame] + parts[2][frame]),
    total: totalsBy(tree, total, frames.func.length, (node) => tree.frame[node]),
    byNode: own,
    whole: total[0],
  };
});

/** For each function, whether the search finds it; nothing if there is no search. */
export const matches = cached(
  () => [state.search],
  () => {
    const search = state.search.trim();
    if (!search) return undefined;
    const literal = search.replace(/[\\^$.*+?()[\]{}]/g, "\\$&").replace(/^\|+|\|+$/g, "");
    let pattern = new RegExp(literal, "i");
    try {
      if (/^\/.+\/$/.test(search)) pattern = new RegExp(search.slice(1, -1), "i");
    } catch {
      // Half typed, so it is searched for as it stands.
    }
    return functions.map(({ name, path }) => pattern.test(name) || pattern.test(path));
  },
);
