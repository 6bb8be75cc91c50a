// The boxes of the flame graph. Each is made when it is first needed, so that the cost of a
// picture follows what is visible and not the size of the profile.
import { frames } from "./data.js";
import { state } from "./state.js";
import { cached, weights } from "./weights.js";

export class Cell {
  /** @type {number[]} The tree's nodes that this cell stands for. */
  nodes = [];
  /** @type {number[]} In the inverted graph, the leaf from which each node was reached. */
  leaves = [];
  depth = 0;
  /** Samples, for each side. */
  counts = [0, 0];
  /** @type {Cell[] | undefined} */
  #children;

  /**
   * @param {Cell | undefined} parent
   * @param {number} key A frame if the graph is by line, else a function; -1 for the root.
   */
  constructor(parent, key) {
    this.parent = parent;
    this.key = key;
    this.depth = parent ? parent.depth + 1 : 0;
    this.func = state.lines && parent ? frames.func[key] : key;
    this.line = state.lines && parent ? frames.line[key] : 0;
  }

  /** Widest first. */
  get children() {
    this.#children ??= this.#split();
    return this.#children;
  }

  /** The form that `state.zoom` takes. */
  get path() {
    const keys = [];
    for (let cell = /** @type {Cell} */ (this); cell.parent; cell = cell.parent)
      keys.push(cell.key);
    return keys.reverse().join(".");
  }

  #split() {
    const { tree, sides, wholes } = weights();
    const keys = state.lines ? tree.frame : tree.func;
    const [first, second] = sides.map((side) => (state.inverted ? side.own : side.total));
    /** @type {Map<number, Cell>} */
    const children = new Map();
    /** @type {(node: number, weighed: number) => void} */
    const add = (node, weighed) => {
      const other = second ? second[weighed] : 0;
      if (!node || !(first[weighed] || other)) return;
      let child = children.get(keys[node]);
      if (!child) {
        child = new Cell(this, keys[node]);
        children.set(child.key, child);
      }
      child.nodes.push(node);
      if (state.inverted) child.leaves.push(weighed);
      child.counts[0] += first[weighed];
      child.counts[1] += other;
    };
    if (!state.inverted) {
      for (const node of this.nodes) {
        for (let child = node + 1; child < tree.end[node]; child = tree.end[child])
          add(child, child);
      }
    } else if (this.parent) {
      for (let at = 0; at < this.nodes.length; at++)
        add(tree.parent[this.nodes[at]], this.leaves[at]);
    } else {
      for (let leaf = 1; leaf < first.length; leaf++) add(leaf, leaf);
    }
    // One order for both sides, so that they can be compared by eye.
    const size = (/** @type {Cell} */ { counts }) =>
      counts[0] / (wholes[0] || 1) + counts[1] / (wholes[1] || 1);
    return [...children.values()].sort((a, b) => size(b) - size(a) || a.key - b.key);
  }
}

const rootCell = cached(
  () => [weights(), state.inverted, state.lines],
  () => Object.assign(new Cell(undefined, -1), { nodes: [0], counts: weights().wholes }),
);

/** The cell that fills the width: the one that `state.zoom` names, or the nearest that is left. */
export const zoomedCell = cached(
  () => [rootCell(), state.zoom],
  () => {
    /** @type {Cell} */
    let cell = rootCell();
    for (const key of state.zoom ? state.zoom.split(".") : []) {
      const child = cell.children.find((child) => child.key === Number(key));
      if (!child) break;
      cell = child;
    }
    return cell;
  },
);
