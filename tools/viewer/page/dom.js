// Finding and making elements. Text only ever enters the page as text, so no name can become markup.

/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties).append(...children);
  return made;
}

/**
 * Shows the element with that text, or hides it if there is none.
 * @param {string} id
 * @param {string} text
 */
export function label(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
  element(id).hidden = !text;
}

/**
 * Has the element's children made again only when `key` changes, which keeps a drag or a selection in them.
 * @type {(id: string, key: unknown, children: () => Node[]) => void}
 */
export function rebuild(id, key, children) {
  if (element(id).dataset.key !== JSON.stringify(key)) element(id).replaceChildren(...children());
  element(id).dataset.key = JSON.stringify(key);
}

/** @param {string} name of a variable in the style sheet */
export const styled = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/**
 * Empties a canvas, gives it the screen's own pixels, and returns a pen that works in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function freshPen(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) =>
    Math.round(size * devicePixelRatio)
  );
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}
