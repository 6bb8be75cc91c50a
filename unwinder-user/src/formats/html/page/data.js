// The profile, as the page holds it.
import { byId } from "./dom.js";

/**
 * @typedef {object} Page
 * @property {"single" | "diff" | "side-by-side"} layout
 * @property {string} title
 * @property {{label: string, value: string, warning: boolean}[]} facts
 * @property {[name: string, period: number][]} sides With two, a sample's thread is its side.
 * @property {string} view
 * @property {string[]} views
 * @property {string[]} paths
 * @property {[name: string, kind: string, file: number, module: number, line: number][]} functions
 * @property {string[]} processes
 * @property {[name: string, process: number][]} threads
 * @property {Record<string, string>} sources
 * @property {string} packed
 */

/**
 * A call tree in preorder: node 0 is the root, and the nodes below n are those from n + 1 to end[n].
 * @typedef {object} Tree
 * @property {Int32Array} parent
 * @property {Int32Array} end
 * @property {Int32Array} frame
 * @property {Int32Array} func
 * @property {Float64Array} leaf The node of each sample.
 */

/** @type {Page} */
export const page = JSON.parse(byId("data").textContent ?? "");

export const functions = page.functions.map(([name, kind, file, module, firstLine]) => {
  const path = page.paths[kind === "python" ? file : module || file];
  const isLibrary = kind === "python" && /-packages\/|\/lib(64)?\/python\d|^<frozen/.test(path);
  const short = path.slice(
    path.lastIndexOf("/", path.length - (/__\.py$/.test(path) ? 13 : 1)) + 1,
  );
  return { name, kind, file: page.paths[file], path, short, firstLine, isLibrary };
});

/** @param {string} packed */
async function unpack(packed) {
  const text = atob(packed);
  const deflated = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) deflated[at] = text.charCodeAt(at);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let at = 0;
  const number = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
  const column = () => {
    const values = new Float64Array(number());
    for (let index = 0; index < values.length; index++) values[index] = number();
    return values;
  };
  const samples = { time: column(), thread: column(), count: column() };
  const views = page.views.map(() => ({ distance: column(), frame: column(), leaf: column() }));
  return { samples, views, frames: { func: column(), line: column() } };
}

const unpacked = await unpack(page.packed);

/** A frame is a line of a function. */
export const frames = unpacked.frames;

/** Times are in microseconds. */
export const samples = unpacked.samples;
for (let index = 1; index < samples.time.length; index++) {
  samples.time[index] += samples.time[index - 1];
}

/** @type {Map<string, Tree>} */
const trees = new Map();

/** @param {string} view */
export function treeOf(view) {
  const known = trees.get(view);
  if (known) return known;
  const { distance, frame, leaf } = unpacked.views[page.views.indexOf(view)];
  const column = () => new Int32Array(frame.length);
  const tree = { parent: column(), end: column(), frame: column(), func: column(), leaf };
  for (let node = frame.length - 1; node > 0; node--) {
    const parent = node - distance[node];
    tree.parent[node] = parent;
    tree.end[node] ||= node + 1;
    tree.end[parent] ||= tree.end[node];
    tree.frame[node] = frame[node];
    tree.func[node] = frames.func[frame[node]];
  }
  tree.frame[0] = tree.func[0] = -1;
  trees.set(view, tree);
  return tree;
}

/** @type {Map<string, string[]>} */
const sourceLines = new Map(
  Object.entries(page.sources).map(([file, text]) => [file, text.split("\n")]),
);

/**
 * @param {number} func
 * @returns {string[] | undefined} Line 1 comes first.
 */
export const sourceOf = (func) => sourceLines.get(functions[func].file);
