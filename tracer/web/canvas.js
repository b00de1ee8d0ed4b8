// What the two pictures share: sharp canvases, the theme's colours, an axis and gaps.

/** @import { Clock } from "./clock.js" */
/** @import { Blind, Period } from "./types.d.ts" */

/** Maps a period onto the pixels from `left` to `right`. */
export class Scale {
  /**
   * @param {Period} period
   * @param {number} left
   * @param {number} right
   */
  constructor(period, left, right) {
    this.period = period;
    this.left = left;
    this.right = right;
    this.millisAPixel = (period.to - period.from) / Math.max(1, right - left);
  }

  /** @param {number} time */
  x(time) {
    return this.left + (time - this.period.from) / this.millisAPixel;
  }

  /** @param {number} x */
  time(x) {
    return this.period.from + (x - this.left) * this.millisAPixel;
  }
}

/** @type {Map<string, string>} */
const colours = new Map();
// The page announces a change of the theme, whether the user or the system made it.
addEventListener("themechange", () => colours.clear());

/**
 * The theme's value of a custom property, such as `text`.
 * @param {string} name
 */
export function colour(name) {
  const known = colours.get(name);
  if (known !== undefined) return known;
  // Only a property that takes a colour resolves light-dark().
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const value = getComputedStyle(probe).color;
  probe.remove();
  colours.set(name, value);
  return value;
}

/**
 * Clears the canvas, and has it draw in the page's pixels at the screen's sharpness.
 * @param {HTMLCanvasElement} canvas
 */
export function begin(canvas) {
  const context = canvas.getContext("2d");
  if (context === null) throw new Error("this browser cannot draw");
  const { clientWidth: width, clientHeight: height } = canvas;
  const sharp = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
  if (canvas.width !== sharp.width || canvas.height !== sharp.height) Object.assign(canvas, sharp);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  return { context, width, height };
}

/**
 * Gives a function that has `draw` run once before the next frame. It also runs when the size or the theme changes.
 * @param {Element} element
 * @param {() => void} draw
 * @param {AbortSignal} signal
 */
export function redrawer(element, draw, signal) {
  let isDue = false;
  const redraw = () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      if (!signal.aborted) draw();
    });
  };
  // An observer is called before the first paint too, so a new answer never shows an empty canvas.
  const observer = new ResizeObserver(draw);
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
  addEventListener("themechange", redraw, { signal });
  return redraw;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Scale} scale
 * @param {Clock} clock
 * @param {number} height
 */
export function drawGrid(context, scale, clock, height) {
  context.fillStyle = colour("grid");
  for (const { time } of clock.ticks(scale.period, scale.right - scale.left)) {
    context.fillRect(Math.round(scale.x(time)), 0, 1, height);
  }
}

/**
 * The ticks' labels, and before them the day on which the period begins.
 * @param {CanvasRenderingContext2D} context
 * @param {Scale} scale
 * @param {Clock} clock
 * @param {number} y
 */
export function drawAxis(context, scale, clock, y) {
  context.fillStyle = colour("muted");
  context.textAlign = "left";
  const day = clock.day(scale.period.from);
  context.fillText(day, 0, y);
  const taken = context.measureText(day).width + 8;
  context.textAlign = "center";
  for (const { time, label } of clock.ticks(scale.period, scale.right - scale.left)) {
    const half = context.measureText(label).width / 2;
    const x = scale.x(time);
    if (x - half > taken && x + half < context.canvas.clientWidth) context.fillText(label, x, y);
  }
}

/**
 * The pixels that a blind spot covers. Even the shortest is wide enough to see.
 * @param {Scale} scale
 * @param {Blind} spot
 */
function extent(scale, spot) {
  if (spot.to <= scale.period.from || spot.from >= scale.period.to) return undefined;
  const left = Math.min(Math.max(scale.left, scale.x(spot.from)), scale.right - 3);
  return { left, right: Math.max(left + 3, Math.min(scale.right, scale.x(spot.to))) };
}

/**
 * Hatches the times for which records may be missing.
 * @param {CanvasRenderingContext2D} context
 * @param {Scale} scale
 * @param {Blind[]} spots
 * @param {number} height
 */
export function drawBlind(context, scale, spots, height) {
  const extents = spots.flatMap((spot) => extent(scale, spot) ?? []);
  if (extents.length === 0) return;
  context.save();
  context.beginPath();
  for (const { left, right } of extents) context.rect(left, 0, right - left, height);
  context.clip();
  context.fillStyle = colour("warn-back");
  context.fill();
  context.beginPath();
  for (let x = scale.left - height; x < scale.right; x += 8) {
    context.moveTo(x, height);
    context.lineTo(x + height, 0);
  }
  context.strokeStyle = colour("warn-line");
  context.stroke();
  context.restore();
}

/**
 * Why records may be missing at `x`, a reason a line.
 * @param {Scale} scale
 * @param {Blind[]} spots
 * @param {number} x
 */
export function blindAt(scale, spots, x) {
  const isHere = (/** @type {Blind} */ spot) => {
    const own = extent(scale, spot);
    return own !== undefined && own.left <= x && x <= own.right;
  };
  return spots.filter(isHere).map((spot) => `Records may be missing: ${spot.text}`);
}
