// Drawing a picture. A frame stays where it belongs in the plane, so the view moves at once and sharpens afterwards.

import { styled } from "./dom.js";
import { brief } from "./numbers.js";

/** @typedef {import("./model.js").Box} Box */
/** @typedef {import("./stage.js").View} View */

/** From this zoom on, each element shows its value. */
export const NUMBERS_ZOOM = 56;

const CHEQUER = 8;
const chequers = new OffscreenCanvas(2 * CHEQUER, 2 * CHEQUER);
{
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (chequers.getContext("2d"));
  for (const square of [0, 1, 2, 3]) {
    pen.fillStyle = styled(square % 3 ? "raised" : "line");
    pen.fillRect(square % 2 * CHEQUER, (square >> 1) * CHEQUER, CHEQUER, CHEQUER);
  }
}

/** @type {(view: View, box: Box) => [number, number, number, number]} */
function placed({ left, top, zoom }, box) {
  /** @param {number} at */
  const snap = (at) => Math.round(at * devicePixelRatio) / devicePixelRatio;
  const thinnest = 1 / devicePixelRatio;
  return [
    snap(left + box.x * zoom),
    snap(top + box.y * zoom),
    snap(box.width * zoom) || thinnest,
    snap(box.height * zoom) || thinnest,
  ];
}

/** @type {(pen: CanvasRenderingContext2D, view: View, box: Box, frame: ImageBitmap) => void} */
export function drawPicture(pen, view, box, frame) {
  pen.fillStyle = pen.createPattern(chequers, "repeat") ?? "";
  pen.fillRect(...placed(view, box));
  pen.imageSmoothingEnabled = frame.width < box.width;
  pen.drawImage(frame, ...placed(view, box));
}

/** @type {(pen: CanvasRenderingContext2D, view: View, box: Box, lines: string[]) => void} */
export function drawNumbers(pen, { left, top, zoom }, box, lines) {
  const size = Math.min(zoom / 5.6, 13);
  Object.assign(pen, { font: `${size}px ${styled("mono")}`, textAlign: "center", textBaseline: "middle" });
  lines.forEach((line, at) => {
    const texts = line.split(" ").map((exact) =>
      /^-?\d{0,8}$|nan|inf/.test(exact) ? exact : brief(Number(exact), 4)
    );
    const width = Math.min(Math.max(...texts.map((text) => pen.measureText(text).width)) + 8, zoom - 4),
      height = texts.length * size * 1.2;
    const x = left + (box.x + at % box.width + 0.5) * zoom,
      y = top + (box.y + Math.floor(at / box.width) + 0.5) * zoom - height / 2;
    pen.beginPath();
    pen.roundRect(x - width / 2, y - 2, width, height + 3, 4);
    Object.assign(pen, { fillStyle: "#0009" }).fill();
    pen.fillStyle = "#fff";
    texts.forEach((text, channel) => pen.fillText(text, x, y + (channel + 0.5) * size * 1.2, width - 4));
  });
}

/** @type {(pen: CanvasRenderingContext2D, place: [number, number, number, number]) => void} */
function strokeOverAnything(pen, place) {
  for (const [strokeStyle, lineWidth] of [["#000", 3.5], ["#fff", 1.5]]) {
    Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(...place);
  }
}

/** @type {(pen: CanvasRenderingContext2D, view: View, box: Box) => void} */
export function drawBox(pen, view, box) {
  const place = placed(view, box);
  if (!view.plane.isPlot) return strokeOverAnything(pen, place);
  const { area } = view,
    left = Math.max(place[0], area.x),
    right = Math.min(place[0] + place[2], area.x + area.width);
  pen.fillStyle = styled("line");
  pen.fillRect(left, area.y, Math.max(right - left, 0), area.height);
}

/** @type {(pen: CanvasRenderingContext2D, view: View, at: {x: number, y: number}) => void} */
export function drawMarker(pen, { left, top, zoom }, at) {
  const side = Math.max(zoom, 9);
  strokeOverAnything(pen, [
    left + (at.x + 0.5) * zoom - side / 2,
    top + (at.y + 0.5) * zoom - side / 2,
    side,
    side,
  ]);
}
