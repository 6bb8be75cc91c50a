// Draws a timeline as stacked bars, on which a span can be dragged.

/** @typedef {import("./state.js").Span} Span */
/** @typedef {{ value: string | null, seconds: number[] }} Series */

/**
 * @typedef {object} Timeline
 * @property {string} mode
 * @property {string} start
 * @property {number} step_seconds
 * @property {number[]} recorded_seconds
 * @property {Series[]} series
 */

const MARGIN = { left: 64, right: 8, top: 8, bottom: 20 };
const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const TICK_MINUTES = [1 / 60, 1 / 12, 1 / 4, 1, 5, 15, 30, 60, 180, 360, 720, 1440, 10_080, 43_200];

/**
 * Neighbours in rank get far-apart hues.
 * @param {number} rank
 */
export function colour(rank) {
  return `oklch(${rank % 2 ? 74 : 63}% 0.13 ${(255 + rank * 137.5) % 360})`;
}

/** @param {Series} series */
export function nameOf(series) {
  return series.value === null ? "(others)" : series.value || "(none)";
}

/**
 * @param {Timeline} timeline
 * @returns {Span}
 */
export function spanOf(timeline) {
  const start = Date.parse(timeline.start);
  return [start, start + timeline.recorded_seconds.length * timeline.step_seconds * 1000];
}

export class Chart {
  /**
   * @param {SVGSVGElement} svg
   * @param {Timeline} timeline
   */
  constructor(svg, timeline) {
    this.svg = svg;
    this.timeline = timeline;
    this.span = spanOf(timeline);
    this.step = timeline.step_seconds * 1000;
    this.unit = timeline.mode === "cpu" ? "cores" : "threads";
    this.width = svg.clientWidth - MARGIN.left - MARGIN.right;
    this.height = svg.clientHeight - MARGIN.top - MARGIN.bottom;
    const totals = timeline.recorded_seconds.map((_, step) => this.total(step));
    this.top = roundUp(Math.max(0.01, ...totals));
    svg.replaceChildren();
    if (totals.length > 0) {
      this.drawAxes();
      this.drawBars();
    }
  }

  /**
   * @param {Span} span
   * @param {"range" | "baseline"} kind
   */
  mark([start, end], kind) {
    this.svg.querySelector(`.${kind}`)?.remove();
    if (end <= this.span[0] || start >= this.span[1]) return;
    const [x, right] = [this.x(Math.max(start, this.span[0])), this.x(Math.min(end, this.span[1]))];
    this.add("rect", { class: kind, x, width: right - x, y: MARGIN.top, height: this.height });
  }

  /**
   * @param {(span: Span) => void} onPick Called with whole steps when a drag or a click ends.
   * @param {(text: string) => void} onHover Called with "" when the pointer leaves.
   */
  listen(onPick, onHover) {
    /** @type {number | null} */
    let anchor = null;
    /** @type {(from: number, to: number) => Span} */
    const between = (from, to) => [
      this.time(Math.min(from, to)),
      this.time(Math.max(from, to) + 1),
    ];
    this.svg.onpointerdown = (event) => {
      if (event.button !== 0 || this.timeline.series.length === 0) return;
      anchor = this.stepAt(event);
      this.svg.setPointerCapture(event.pointerId);
    };
    this.svg.onpointermove = (event) => {
      onHover(this.describe(this.stepAt(event)));
      if (anchor !== null) this.mark(between(anchor, this.stepAt(event)), "range");
    };
    this.svg.onpointerup = (event) => {
      if (anchor !== null) onPick(between(anchor, this.stepAt(event)));
      anchor = null;
    };
    this.svg.onpointercancel = () => (anchor = null);
    this.svg.onpointerleave = () => onHover("");
  }

  /** @param {number} step */
  describe(step) {
    const when = new Date(this.time(step)).toLocaleString();
    if (!this.timeline.recorded_seconds[step]) return `${when}: not recorded`;
    const parts = this.timeline.series
      .map((series) => ({ name: nameOf(series), load: this.load(series, step) }))
      .filter((part) => part.load > 0)
      .sort((a, b) => b.load - a.load)
      .map((part) => ` · ${part.name} ${part.load.toFixed(2)}`);
    return `${when}: ${this.total(step).toFixed(2)} ${this.unit}${parts.slice(0, 8).join("")}`;
  }

  /**
   * How many threads were sampled at once, on average.
   * @param {Series} series
   * @param {number} step
   */
  load(series, step) {
    const recorded = this.timeline.recorded_seconds[step];
    return recorded ? (series.seconds[step] ?? 0) / recorded : 0;
  }

  /** @param {number} step */
  total(step) {
    return this.timeline.series.reduce((sum, series) => sum + this.load(series, step), 0);
  }

  /** @param {number} step */
  time(step) {
    return this.span[0] + step * this.step;
  }

  /** @param {number} time */
  x(time) {
    return MARGIN.left + (this.width * (time - this.span[0])) / (this.span[1] - this.span[0]);
  }

  /** @param {number} load */
  y(load) {
    return MARGIN.top + this.height * (1 - load / this.top);
  }

  /** @param {PointerEvent} event */
  stepAt(event) {
    const steps = this.timeline.recorded_seconds.length;
    const x = event.clientX - this.svg.getBoundingClientRect().left - MARGIN.left;
    return Math.max(0, Math.min(steps - 1, Math.floor((steps * x) / this.width)));
  }

  drawAxes() {
    for (const load of [0, this.top / 2, this.top]) {
      const y = this.y(load);
      this.add("line", { x1: MARGIN.left, x2: MARGIN.left + this.width, y1: y, y2: y });
      const label = this.add("text", { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" });
      label.textContent = load === this.top ? `${load} ${this.unit}` : `${load}`;
    }
    const [start, end] = this.span;
    const least = ((end - start) * 110) / Math.max(110, this.width);
    const tick = TICK_MINUTES.map((it) => it * MINUTE).find((it) => it >= least) ?? least;
    const zone = new Date(start).getTimezoneOffset() * MINUTE;
    for (let time = Math.ceil((start - zone) / tick) * tick + zone; time < end; time += tick) {
      const date = new Date(time);
      const place = { x: this.x(time), y: this.y(0) + 15, "text-anchor": "middle" };
      this.add("text", place).textContent =
        (time - zone) % DAY === 0
          ? date.toLocaleDateString([], { weekday: "short", month: "short", day: "numeric" })
          : date.toLocaleTimeString([], { timeStyle: tick < MINUTE ? "medium" : "short" });
    }
  }

  drawBars() {
    const floors = this.timeline.recorded_seconds.map(() => 0);
    this.timeline.series.forEach((series, rank) => {
      const bars = floors.map((floor, step) => {
        const ceiling = floor + this.load(series, step);
        floors[step] = ceiling;
        const [left, right] = [this.x(this.time(step)), this.x(this.time(step + 1))];
        return ceiling > floor
          ? `M${left} ${this.y(floor)}V${this.y(ceiling)}H${right}V${this.y(floor)}Z`
          : "";
      });
      this.add("path", { d: bars.join(""), fill: colour(rank) });
    });
  }

  /**
   * @param {string} tag
   * @param {Record<string, string | number>} attributes
   */
  add(tag, attributes) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
    return this.svg.appendChild(element);
  }
}

/**
 * The least round number that is not below `value`.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  const digit = [1, 1.2, 1.6, 2, 3, 4, 6, 8].find((it) => it * power >= value) ?? 10;
  return Number((digit * power).toPrecision(2));
}
