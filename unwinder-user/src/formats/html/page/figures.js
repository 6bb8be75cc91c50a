// How numbers are spelled.
import { page } from "./data.js";

/** How many standard errors a change must span to be more than noise, as in the diff table. */
const NOISE = 3;

/** @param {number} share From 0 to 1. */
export function percent(share) {
  if (!(share > 0)) return "";
  return share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(3))} ms`;
  if (seconds < 600) return `${Number(seconds.toPrecision(3))} s`;
  return seconds < 36000 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * `12.0% · 120 ms · 120 samples`
 * @param {number} count
 * @param {number} whole
 * @param {number} side
 */
export function amount(count, whole, side) {
  const period = page.sides[side][1];
  const time = period ? [duration(count * period)] : [];
  return [percent(count / whole) || "0%", ...time, counted(count, "sample")].join(" · ");
}

/**
 * The change of share from the first side to the second.
 * @param {number[]} counts
 * @param {number[]} wholes
 */
export function changeOf([before, after], [allBefore, allAfter]) {
  const size = after / allAfter - before / allBefore;
  const pooled = (before + after) / (allBefore + allAfter);
  const error = Math.sqrt(pooled * (1 - pooled) * (1 / allBefore + 1 / allAfter));
  const isNoise = !(Math.abs(size) > NOISE * error);
  const text = `${size < 0 ? "−" : "+"}${Math.abs(100 * size).toFixed(1)}${isNoise ? "~" : ""}`;
  return { size, isNoise, text };
}
