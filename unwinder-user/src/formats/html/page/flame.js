// The flame graph, root at the top. The canvas is as tall as its window and is redrawn on scrolling.
import { zoomedCell } from "./cells.js";
import { changeColour, colourOf, isDark, paletteKey, styleColour } from "./colours.js";
import { functions, page } from "./data.js";
import { blankCanvas, element, showTooltip, span } from "./dom.js";
import { amount, changeOf, percent } from "./figures.js";
import { state, update } from "./state.js";
import { cached, matches, weights } from "./weights.js";

const ROW = 20;
/** Narrower cells are drawn together as one sliver. */
const NARROWEST = 1;

/** @typedef {import("./cells.js").Cell} Cell */
/** @typedef {{cell: Cell | undefined, x: number, width: number}} Box A sliver has no cell. */

export class FlameGraph {
  #canvas = element("canvas");
  #spacer = element("div", {}, this.#canvas);
  window = element("div", { className: "flame", tabIndex: 0, role: "application" }, this.#spacer);
  /** @type {Cell | undefined} Where the arrow keys are. */
  #cursor;
  /** @type {Cell | undefined} */
  #hovered;

  /** @param {() => number} side */
  constructor(side) {
    this.side = side;
    this.rows = cached(
      () => [zoomedCell(), side(), this.window.clientWidth],
      () => this.#layOut(),
    );
    this.window.ariaLabel = "Flame graph";
    this.window.onscroll = () => this.#paint();
    this.window.onkeydown = (event) => this.#press(event);
    this.#canvas.onclick = (event) => this.#zoom(this.#cellAt(event));
    this.#canvas.onmousemove = (event) => this.#hover(event, this.#cellAt(event));
    this.#canvas.onmouseleave = (event) => this.#hover(event, undefined);
    new ResizeObserver(() => this.draw()).observe(this.window);
  }

  draw() {
    this.#spacer.style.height = `${Math.max(this.rows().length * ROW + 8, this.window.clientHeight)}px`;
    this.#paint();
  }

  /** The boxes of each depth, from left to right. */
  #layOut() {
    const [zoomed, side, width] = [zoomedCell(), this.side(), this.window.clientWidth];
    const scale = width / (zoomed.counts[side] || 1);
    /** @type {Box[][]} */
    const rows = [];
    for (let cell = /** @type {Cell | undefined} */ (zoomed); cell; cell = cell.parent) {
      rows.push([{ cell, x: 0, width }]);
    }
    rows.reverse();
    for (let above = rows[zoomed.depth]; above.length; above = rows[rows.length - 1]) {
      /** @type {Box[]} */
      const row = [];
      for (let { cell: parent, x } of above) {
        let sliver = 0;
        for (const cell of parent?.children ?? []) {
          const width = cell.counts[side] * scale;
          if (width >= NARROWEST) {
            row.push({ cell, x, width });
            x += width;
          } else sliver += width;
        }
        if (sliver >= NARROWEST) row.push({ cell: undefined, x, width: sliver });
      }
      rows.push(row);
    }
    return rows;
  }

  #paint() {
    const { clientWidth, clientHeight, scrollTop } = this.window;
    this.#canvas.style.height = `${clientHeight}px`;
    const pen = blankCanvas(this.#canvas, clientWidth, clientHeight);
    const [ink, rule] = [styleColour("--ink"), styleColour("--rule")];
    const [found, zoomed, rows] = [matches(), zoomedCell(), this.rows()];
    const last = Math.min(rows.length, (scrollTop + clientHeight) / ROW);
    for (let depth = Math.floor(scrollTop / ROW); depth < last; depth++) {
      const y = depth * ROW - scrollTop + 1;
      for (const { cell, x, width } of rows[depth]) {
        const isFaded = found ? !(cell && found[cell.func]) : depth < zoomed.depth;
        pen.globalAlpha = isFaded ? 0.35 : 1;
        pen.fillStyle = cell ? this.#colour(cell) : rule;
        pen.fillRect(x, y, width > 3 ? width - 1 : width, ROW - 1);
        if (!cell) continue;
        pen.fillStyle = pen.strokeStyle = ink;
        if (isFaded) pen.globalAlpha = 0.65;
        if (width > 22) this.#label(pen, cell, x + 4, y + ROW / 2, width - 8);
        const isCursor = cell === this.#cursor;
        if (isCursor || (cell.parent && cell.func === state.func && width > 3)) {
          pen.lineWidth = isCursor ? 2 : 1;
          pen.strokeRect(x + 0.5, y + 0.5, width - 2, ROW - 2);
        }
      }
    }
  }

  /** @param {Cell} cell */
  #colour(cell) {
    if (page.layout === "diff") return changeColour(changeOf(cell.counts, weights().wholes));
    const isHovered = cell.func === this.#hovered?.func;
    const shade = ((cell.func * 7) % 5) - 2;
    return colourOf(paletteKey(cell.func), isHovered ? (isDark() ? 9 : -9) : shade);
  }

  /**
   * The name, then as far as there is room the file and the share.
   * @param {CanvasRenderingContext2D} pen
   * @param {Cell} cell
   * @param {number} x
   * @param {number} y
   * @param {number} room
   */
  #label(pen, cell, x, y, room) {
    const name = cellName(cell).slice(0, 400);
    const used = pen.measureText(name).width;
    if (used > room) {
      let kept = Math.floor((name.length * room) / used);
      while (kept > 1 && pen.measureText(`${name.slice(0, kept)}…`).width > room) kept--;
      if (kept > 1) pen.fillText(`${name.slice(0, kept)}…`, x, y);
      return;
    }
    pen.fillText(name, x, y);
    const { wholes } = weights();
    const isDiff = page.layout === "diff";
    const figure = isDiff
      ? changeOf(cell.counts, wholes).text
      : percent(cell.counts[this.side()] / wholes[this.side()]);
    const place = functions[cell.func]?.short ?? "";
    const spare = room - used - pen.measureText(figure).width - 10;
    pen.globalAlpha *= 0.66;
    if (spare > 0) pen.fillText(figure, x + used + 10 + spare, y);
    if (spare > pen.measureText(place).width + 8) pen.fillText(place, x + used + 8, y);
  }

  /** @param {MouseEvent} pointer */
  #cellAt({ offsetX, offsetY }) {
    const row = this.rows()[Math.floor((offsetY + this.window.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.cell;
  }

  /**
   * @param {MouseEvent} pointer
   * @param {Cell | undefined} cell
   */
  #hover(pointer, cell) {
    showTooltip(pointer, cell ? describeCell(cell) : []);
    if (cell === this.#hovered) return;
    this.#hovered = cell;
    this.#canvas.style.cursor = cell ? "pointer" : "";
    this.#paint();
  }

  /** @param {Cell | undefined} cell */
  #zoom(cell) {
    if (!cell) return;
    this.#cursor = cell.parent && cell;
    update({ zoom: cell.path, ...(cell.parent && { func: cell.func, line: cell.line }) });
    const top = cell.depth * ROW - this.window.scrollTop;
    if (top > this.window.clientHeight / 2) this.window.scrollTop = (cell.depth - 3) * ROW;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const visible = (/** @type {number} */ depth) =>
      (this.rows()[depth] ?? []).flatMap(({ cell }) => cell ?? []);
    const isShown = this.#cursor && visible(this.#cursor.depth).includes(this.#cursor);
    const from = (isShown && this.#cursor) || zoomedCell();
    const row = visible(from.depth);
    /** @type {Record<string, Cell | undefined>} */
    const moves = {
      ArrowUp: from.parent,
      ArrowDown: visible(from.depth + 1).find((cell) => cell.parent === from),
      ArrowLeft: row[row.indexOf(from) - 1],
      ArrowRight: row[row.indexOf(from) + 1],
    };
    if (event.key === "Enter") this.#zoom(from);
    if (!(event.key in moves)) return;
    event.preventDefault();
    const to = moves[event.key] ?? from;
    this.#cursor = to;
    const lowest = (to.depth + 2) * ROW - this.window.clientHeight;
    this.window.scrollTop = Math.min(Math.max(this.window.scrollTop, lowest), to.depth * ROW);
    update(to.parent ? { func: to.func, line: to.line } : {}, "tweak");
  }
}

/** @param {Cell} cell */
function cellName({ func, line }) {
  return func < 0 ? "all" : `${functions[func].name}${line ? `:${line}` : ""}`;
}

/** @param {Cell} cell */
function describeCell(cell) {
  const { wholes } = weights();
  const lines = [element("b", {}, cellName(cell)), span("faint", functions[cell.func]?.path ?? "")];
  if (wholes.length === 2) {
    const change = changeOf(cell.counts, wholes);
    const sides = page.sides.map(
      ([name], side) => `${name}: ${amount(cell.counts[side], wholes[side], side)}`,
    );
    return [...lines, ...sides, `${change.text} points${change.isNoise ? ", within noise" : ""}`];
  }
  const total = amount(cell.counts[0], wholes[0], 0);
  const own = cell.children.reduce((rest, child) => rest - child.counts[0], cell.counts[0]);
  return state.inverted
    ? [...lines, total]
    : [...lines, `Total ${total}`, `Self ${amount(own, wholes[0], 0)}`];
}
