// Building the page. Text from a profile only ever becomes a text node or an attribute's value.

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * @param {string} className
 * @param {string} text
 */
export const span = (className, text) => element("span", { className }, text);

/**
 * @param {string} colour
 * @param {string} className
 */
export function swatch(colour, className = "swatch") {
  const made = span(className, "");
  made.style.background = colour;
  return made;
}

/**
 * Fills `holder` with buttons of which one is pressed. It keeps its buttons, and so the focus.
 * @param {HTMLElement} holder
 * @param {[value: string, label: string][]} choices
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function showSwitch(holder, choices, chosen, choose) {
  choices.forEach(([value, label], index) => {
    const button = () => element("button", { value, onclick: () => choose(value) }, label);
    (holder.children[index] ?? holder.appendChild(button())).ariaPressed = `${value === chosen}`;
  });
}

/**
 * Clears a canvas, and sizes it so that it is sharp on this screen.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function blankCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

/**
 * Shows lines beside the pointer; none hides them.
 * @param {MouseEvent} pointer
 * @param {(Node | string)[]} lines
 */
export function showTooltip(pointer, lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = lines.length === 0;
  tooltip.replaceChildren(...lines.map((line) => element("div", {}, line)));
  tooltip.style.left = "0";
  const left = Math.min(pointer.clientX + 14, innerWidth - tooltip.offsetWidth - 6);
  const below = pointer.clientY + 18;
  const fits = below + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(left, 0)}px`;
  tooltip.style.top = `${fits ? below : pointer.clientY - tooltip.offsetHeight - 8}px`;
}
