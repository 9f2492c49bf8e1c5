// Drawing a buffer of one axis. Where a column stands for many elements, a band spans them, so no spike is lost.

import { styled } from "./dom.js";
import { brief, clamp, digitsFor, scaleOf, ticks } from "./numbers.js";

/** @typedef {import("./model.js").Box} Box */
/** @typedef {import("./numbers.js").Range} Range */
/** @typedef {import("./server.js").Values} Values */
/** @typedef {import("./stage.js").View} View */

const CHANNEL_COLOURS = ["#f1605d", "#6fdc9c", "#6cb2ff", "#c9cdd8"];
const DOTS_ZOOM = 8;

/** @type {(pen: CanvasRenderingContext2D, view: View, range: Range, log: boolean, yOf: (value: number) => number) => void} */
function drawAxes(pen, { area, left, zoom, visible }, range, log, yOf) {
  const rows = Math.ceil(area.height / 60), powers = /** @type {Range} */ (range.map(Math.log10));
  const levels = log && powers[1] - powers[0] > 2
    ? ticks(powers, rows, 1).map((power) => 10 ** power)
    : ticks(range, rows);
  Object.assign(pen, { font: `11px ${styled("mono")}`, textAlign: "right", textBaseline: "middle" });
  for (const level of levels) {
    pen.fillStyle = styled("raised");
    pen.fillRect(area.x, Math.round(yOf(level)), area.width, 1);
    pen.fillStyle = styled("dim");
    pen.fillText(brief(level, digitsFor(range)), area.x - 8, yOf(level), area.x - 12);
  }
  pen.textAlign = "center";
  for (const index of ticks([visible.x, visible.x + visible.width - 1], Math.ceil(area.width / 90), 1)) {
    const x = left + (index + 0.5) * zoom;
    if (x >= area.x && x <= area.x + area.width) pen.fillText(String(index), x, area.y + area.height + 20);
  }
}

/** @type {(pen: CanvasRenderingContext2D, view: View, box: Box, outline: Values, range: Range, log: boolean, pointed?: number) => void} */
export function drawPlot(pen, view, box, { width, height, channels, values }, range, log, pointed) {
  const { area, left, zoom } = view, scale = scaleOf(range, log), step = zoom * box.width / width;
  /** @param {number} value */
  const yOf = (value) => area.y + area.height * (1 - clamp(scale.share(value), -100, 100));
  drawAxes(pen, view, range, log, yOf);
  pen.rect(area.x, area.y - 6, area.width, area.height + 12);
  pen.clip();
  pen.fillStyle = styled("dim");
  if (pointed !== undefined) pen.fillRect(Math.round(left + (pointed + 0.5) * zoom), area.y, 1, area.height);
  for (let channel = 0; channel < channels; channel++) {
    const line = new Path2D(), band = new Path2D(), dots = new Path2D(), gaps = new Path2D();
    for (let column = 0, joined = false; column < width; column++) {
      const [low, high, mean] = [0, 1, 2].map((row) =>
        values[(row % height * width + column) * channels + channel]
      );
      const x = left + box.x * zoom + (column + 0.5) * step, finite = Number.isFinite(mean);
      if (height > 1 && low <= high) band.rect(x - step / 2, yOf(high) - 0.5, step, yOf(low) - yOf(high) + 1);
      if (!finite) gaps.rect(x - 1, area.y, 2, area.height);
      else if (joined) line.lineTo(x, yOf(mean));
      else line.moveTo(x, yOf(mean));
      if (finite && zoom >= DOTS_ZOOM) dots.roundRect(x - 2.5, yOf(mean) - 2.5, 5, 5, 2.5);
      joined = finite;
    }
    const colour = channels > 1 ? CHANNEL_COLOURS[channel] : styled("accent");
    Object.assign(pen, { fillStyle: styled("nan"), globalAlpha: 0.5 }).fill(gaps);
    Object.assign(pen, { fillStyle: colour, globalAlpha: 0.4 }).fill(band);
    Object.assign(pen, { strokeStyle: colour, globalAlpha: 1, lineWidth: 1.5, lineJoin: "round" }).stroke(
      line,
    );
    pen.fill(dots);
  }
}
