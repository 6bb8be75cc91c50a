// A hue tells a frame's kind, or in a diff the direction of its change.
import { functions } from "./data.js";
import { state } from "./state.js";

/**
 * The legend's text, the hue, the saturation, and the lightness on light and on dark paper.
 * @type {Record<string, [string, number, number, number, number]>}
 */
export const PALETTE = {
  python: ["Python", 213, 88, 74, 42],
  library: ["Python library", 205, 52, 84, 29],
  interpreter: ["CPython itself", 46, 78, 76, 27],
  native: ["Native", 26, 92, 72, 37],
  kernel: ["Kernel", 146, 48, 68, 29],
  generated: ["Generated code", 270, 66, 81, 43],
  incomplete: ["Incomplete", 355, 82, 75, 41],
  label: ["", 220, 10, 86, 26],
};

export const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export const isDark = () => (state.theme ? state.theme === "dark" : prefersDark.matches);

/** @param {number} func -1 for the root. */
export function paletteKey(func) {
  if (func < 0) return "label";
  const { kind, isLibrary } = functions[func];
  if (isLibrary) return "library";
  return kind in PALETTE ? kind : "generated";
}

/**
 * @param {string} key
 * @param {number} lighter
 */
export function colourOf(key, lighter = 0) {
  const [, hue, saturation, light, dark] = PALETTE[key];
  return `hsl(${hue} ${saturation * (isDark() ? 0.72 : 1)}% ${(isDark() ? dark : light) + lighter}%)`;
}

/** A stronger colour, for a mark with no text on it. @param {string} key */
export const markColour = (key) => colourOf(key, isDark() ? 16 : -14);

/** @param {{size: number, isNoise: boolean}} change */
export function changeColour({ size, isNoise }) {
  if (isNoise) return colourOf("label");
  const strength = Math.min(1, Math.sqrt(Math.abs(size) / 0.3));
  const lightness = isDark() ? 26 + 20 * strength : 88 - 24 * strength;
  return `hsl(${size > 0 ? 2 : 215} ${isDark() ? 62 : 88}% ${lightness}%)`;
}

/** @param {string} name A custom property of the style sheet. */
export const styleColour = (name) => getComputedStyle(document.body).getPropertyValue(name);
