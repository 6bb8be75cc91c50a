// The strip that shows when samples fell, and selects a range of time.
import { markColour, styleColour } from "./colours.js";
import { page, samples, treeOf } from "./data.js";
import { blankCanvas, byId } from "./dom.js";
import { duration } from "./figures.js";
import { state, update } from "./state.js";
import { attribution, cached, matches, PARTS, shownThreads } from "./weights.js";

const strip = byId("timeline");
const stripCanvas = /** @type {HTMLCanvasElement} */ (strip.firstElementChild);
const AXIS = 14;

const lastTime = samples.time.at(-1) ?? 0;
const timeSlices = new Set(samples.time).size;
/** In microseconds, to the end of the last slice. */
const timeSpan = Math.ceil(lastTime + lastTime / Math.max(timeSlices - 1, 1));

/** For each bar, the samples of each of PARTS that the search finds, then those that it does not. */
const timelineBars = cached(
  () => [strip.clientWidth, shownThreads(), matches(), state.view],
  () => {
    // Bars of a few samples would show only the beat between the two grids.
    const spacing = page.sides[0][1] * 1e6 * 8;
    const count = Math.ceil(Math.min(strip.clientWidth / 4, timeSlices, timeSpan / spacing));
    const bars = Array.from({ length: count }, () => new Float64Array(PARTS.length + 1));
    const [found, shown, view] = [matches(), shownThreads(), treeOf(state.view)];
    const isFound = new Uint8Array(view.parent.length);
    for (let node = 1; found && node < isFound.length; node++) {
      isFound[node] = isFound[view.parent[node]] || Number(found[view.func[node]]);
    }
    const { tree, part } = attribution();
    for (let index = 0; count && index < samples.time.length; index++) {
      if (!shown[samples.thread[index]]) continue;
      const layer = !found || isFound[view.leaf[index]] ? part[tree.leaf[index]] : PARTS.length;
      bars[Math.floor((samples.time[index] / timeSpan) * count)][layer] += samples.count[index];
    }
    return bars;
  },
);

/** @param {number[]} range What to show as selected. */
export function drawTimeline([from, to] = [state.from, state.to]) {
  if (strip.hidden) return;
  const { clientWidth: width, clientHeight: height } = strip;
  const pen = blankCanvas(stripCanvas, width, height);
  const bars = timelineBars();
  const tallest = Math.max(1, ...bars.map((bar) => bar.reduce((sum, count) => sum + count)));
  const colours = [...PARTS.map(partColour), styleColour("--rule")];
  bars.forEach((bar, index) => {
    const [left, right] = [index, index + 1].map((edge) =>
      Math.round((edge * width) / bars.length),
    );
    let top = height;
    bar.forEach((count, layer) => {
      const size = (count / tallest) * (height - AXIS - 2);
      top -= size;
      pen.fillStyle = colours[layer];
      pen.fillRect(left, top, right - left, size);
    });
  });
  const xOf = (/** @type {number} */ time) => (time / timeSpan) * width;
  if (to) {
    pen.fillStyle = styleColour("--paper");
    pen.globalAlpha = 0.72;
    pen.fillRect(0, 0, xOf(from), height);
    pen.fillRect(xOf(to), 0, width, height);
    pen.globalAlpha = 1;
    pen.strokeStyle = styleColour("--accent");
    pen.strokeRect(xOf(from), 0.5, xOf(to - from), height - 1);
  }
  const rough = (timeSpan * 110) / width;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * ([1, 2, 5].find((factor) => factor * decade >= rough) ?? 10);
  pen.font = "10px system-ui, sans-serif";
  pen.fillStyle = styleColour("--faint");
  for (let time = 0; time < timeSpan; time += step) {
    pen.fillRect(Math.round(xOf(time)), 0, 1, AXIS - 3);
    pen.fillText(duration(time / 1e6), xOf(time) + 4, AXIS / 2 + 1);
  }
  strip.ariaValueNow = `${from}`;
  strip.ariaValueText = `${duration(from / 1e6)} to ${duration((to || timeSpan) / 1e6)}`;
}

/** The interpreter's time is Python's blue. @param {string} part */
export const partColour = (part) => markColour(part === "interpreter" ? "python" : part);

/**
 * @param {number} start
 * @param {number} length
 */
function selectRange(start, length) {
  const from = Math.round(Math.min(Math.max(start, 0), timeSpan - length));
  update(length < timeSpan ? { from, to: from + Math.ceil(length) } : { from: 0, to: 0 });
}

export function setUpTimeline() {
  strip.hidden = timeSlices < 2;
  new ResizeObserver(() => drawTimeline()).observe(strip);
  strip.onpointerdown = (down) => {
    strip.setPointerCapture(down.pointerId);
    const range = (/** @type {PointerEvent} */ now) =>
      [Math.min(down.clientX, now.clientX), Math.max(down.clientX, now.clientX)].map(
        (x) => Math.min(Math.max(x / strip.clientWidth, 0), 1) * timeSpan,
      );
    strip.onpointermove = (move) => drawTimeline(range(move));
    strip.onpointerup = (up) => {
      strip.onpointermove = strip.onpointerup = null;
      const [from, to] = range(up);
      selectRange(from, Math.abs(up.clientX - down.clientX) < 3 ? timeSpan : to - from);
    };
  };
  strip.onkeydown = (event) => {
    const length = (state.to || timeSpan) - state.from;
    /** @type {Record<string, [shift: number, scale: number]>} */
    const moves = {
      ArrowLeft: [-0.5, 1],
      ArrowRight: [0.5, 1],
      "+": [0.25, 0.5],
      "=": [0.25, 0.5],
      "-": [-0.5, 2],
    };
    if (!(event.key in moves) || event.altKey || event.ctrlKey || event.metaKey) return;
    const [shift, scale] = moves[event.key];
    selectRange(state.from + shift * length, scale * length);
  };
}
