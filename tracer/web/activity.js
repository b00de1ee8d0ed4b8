// The overview's chart: a row of bars for each kind of caller. Dragging over it selects a period.

/** @import { Chart, Host } from "./types.d.ts" */

import { begin, blindAt, colour, drawAxis, drawBlind, drawGrid, redrawer, Scale } from "./canvas.js";
import { Clock } from "./clock.js";
import { showTooltip } from "./dom.js";

const LABELS_WIDTH = 84;
const ROW_HEIGHT = 34;
const AXIS_HEIGHT = 20;
/** A chart with no layer can still be dragged over. */
const SLICES_OF_NONE = 120;

export class Activity {
  #canvas;
  #chart;
  #host;
  #clock;
  #slices;
  #redraw;
  /**
   * The slice where the selection began and the one that it has reached.
   * @type {{ anchor: number, head: number } | undefined}
   */
  #selection;
  #isDragging = false;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Host} host
   */
  constructor(canvas, host) {
    this.#canvas = canvas;
    this.#chart = /** @type {Chart} */ (JSON.parse(canvas.dataset.chart ?? ""));
    this.#host = host;
    this.#clock = new Clock(host.zone);
    this.#slices = this.#chart.layers[0]?.counts.length ?? SLICES_OF_NONE;
    canvas.style.height = `${Math.max(1, this.#chart.layers.length) * ROW_HEIGHT + AXIS_HEIGHT}px`;
    this.#redraw = redrawer(canvas, () => this.#draw(), host.signal);
    canvas.addEventListener("pointerdown", (event) => this.#press(event));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    canvas.addEventListener("pointerup", () => this.#isDragging && this.#take());
    canvas.addEventListener("pointerleave", () => !this.#isDragging && this.#cancel());
    canvas.addEventListener("pointercancel", () => this.#cancel());
    canvas.addEventListener("blur", () => this.#cancel());
    canvas.addEventListener("keydown", (event) => this.#key(event));
  }

  get #scale() {
    return new Scale(this.#chart, LABELS_WIDTH, this.#canvas.clientWidth);
  }

  /** @param {number} slice */
  #startOf(slice) {
    return this.#chart.from + ((this.#chart.to - this.#chart.from) * slice) / this.#slices;
  }

  /** @param {number} slice */
  #within(slice) {
    return Math.max(0, Math.min(this.#slices - 1, slice));
  }

  /** @param {PointerEvent} event */
  #sliceAt(event) {
    const { left, right } = this.#scale;
    return this.#within(Math.floor(((event.offsetX - left) / (right - left)) * this.#slices));
  }

  /** The first selected slice, and the one after the last. */
  get #selected() {
    if (this.#selection === undefined) return undefined;
    const { anchor, head } = this.#selection;
    return { first: Math.min(anchor, head), end: Math.max(anchor, head) + 1 };
  }

  /**
   * @param {number} head
   * @param {boolean} isExtending
   */
  #select(head, isExtending) {
    this.#selection = { anchor: isExtending ? (this.#selection?.anchor ?? head) : head, head };
    const { first, end } = this.#selected ?? { first: head, end: head + 1 };
    const sums = this.#chart.layers.map(({ label, counts }) => {
      const sum = counts.slice(first, end).reduce((total, count) => total + count, 0);
      return `${label}: ${sum.toLocaleString("en-US")}`;
    });
    const x = this.#scale.x(this.#startOf(head + 0.5));
    const period = this.#clock.period({ from: this.#startOf(first), to: this.#startOf(end) });
    const box = this.#canvas.getBoundingClientRect();
    const lines = [period, ...sums, ...blindAt(this.#scale, this.#chart.blind, x)];
    showTooltip(lines.join("\n"), box.left + x, box.bottom - 18);
    this.#redraw();
  }

  /** @param {PointerEvent} event */
  #press(event) {
    if (event.button !== 0 || event.offsetX < LABELS_WIDTH) return;
    this.#isDragging = true;
    this.#host.hold();
    this.#canvas.setPointerCapture(event.pointerId);
    this.#select(this.#sliceAt(event), false);
  }

  /** @param {PointerEvent} event */
  #move(event) {
    if (this.#isDragging || event.offsetX >= LABELS_WIDTH) this.#select(this.#sliceAt(event), this.#isDragging);
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    const head = this.#selection?.head ?? this.#slices;
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowLeft: head - 1, ArrowRight: head + 1, Home: 0, End: this.#slices };
    const moved = event.altKey || event.metaKey ? undefined : moves[event.key];
    if (moved !== undefined) {
      event.preventDefault();
      this.#host.hold();
      this.#select(this.#within(moved), event.shiftKey);
    } else if (event.key === "Enter") {
      this.#take();
    } else if (event.key === "Escape") {
      this.#cancel();
    }
  }

  #take() {
    const selected = this.#selected;
    this.#cancel();
    if (selected) this.#host.release({ from: this.#startOf(selected.first), to: this.#startOf(selected.end) });
  }

  #cancel() {
    this.#selection = undefined;
    this.#isDragging = false;
    this.#host.release();
    showTooltip("");
    this.#redraw();
  }

  #draw() {
    const { context, height } = begin(this.#canvas);
    const scale = this.#scale;
    const bottom = height - AXIS_HEIGHT;
    const step = (scale.right - scale.left) / this.#slices;
    drawBlind(context, scale, this.#chart.blind, bottom);
    drawGrid(context, scale, this.#clock, bottom);
    for (const [row, layer] of this.#chart.layers.entries()) {
      // Each row has a scale of its own, or one person's write would vanish beside the controllers' thousands.
      const most = Math.max(1, ...layer.counts);
      const base = (row + 1) * ROW_HEIGHT;
      context.textAlign = "left";
      context.fillStyle = colour("text");
      context.fillText(layer.label, 0, base - 22);
      context.fillStyle = colour("muted");
      context.fillText(`peak ${most.toLocaleString("en-US")}`, 0, base - 9);
      context.fillStyle = colour("line");
      context.fillRect(scale.left, base - 1, scale.right - scale.left, 1);
      context.fillStyle = colour(layer.colour);
      for (const [slice, count] of layer.counts.entries()) {
        const tall = count === 0 ? 0 : Math.max(3, (count / most) * (ROW_HEIGHT - 6));
        context.fillRect(scale.left + slice * step, base - 1 - tall, step - (step > 4 ? 1.5 : 0), tall);
      }
    }
    drawAxis(context, scale, this.#clock, bottom + 12);
    const selected = this.#selected;
    if (selected) {
      context.fillStyle = colour("selection");
      context.fillRect(scale.left + selected.first * step, 0, (selected.end - selected.first) * step, bottom);
    }
  }
}
