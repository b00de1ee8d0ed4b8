// The timeline's gestures. It pans and zooms over the marks that it has, and asks for the new period once that is at rest.

/** @import { Host, Period, Picture } from "./types.d.ts" */

import { begin, blindAt, colour, drawAxis, drawBlind, drawGrid, redrawer, Scale } from "./canvas.js";
import { Clock } from "./clock.js";
import { all, one, showTooltip } from "./dom.js";
import { LANE_HEIGHT, Lanes } from "./lanes.js";

const MARGIN = 12;
const REST_MILLIS = 350;
const SHORTEST_MILLIS = 20;
const LONGEST_MILLIS = 3650 * 86_400_000;
/** A press that moves less than this many pixels is a click. */
const SLACK = 4;
const MARKS_IN_TOOLTIP = 3;

/**
 * The colour that each writer had in the last answer, by its label.
 * @type {Map<string, string>}
 */
let lastColours = new Map();

/**
 * Swaps colours between writers, so that each keeps its own while the period moves.
 * @param {Picture["writers"]} writers
 */
function keepColours(writers) {
  const coloured = writers.filter((writer) => writer.colour !== "other");
  const family = (/** @type {string} */ name) => name.split("-")[0];
  for (const writer of coloured) {
    const last = lastColours.get(writer.label);
    if (last === undefined || family(last) !== family(writer.colour)) continue;
    for (const other of coloured.filter((own) => own !== writer && own.colour === last)) other.colour = writer.colour;
    writer.colour = last;
  }
  lastColours = new Map(coloured.map((writer) => [writer.label, writer.colour]));
}

export class Timeline {
  #picture;
  #lanes;
  #host;
  #clock;
  #axis;
  #canvas;
  #scroller;
  #links;
  #redraw;
  /** @type {Period} */
  #shown;
  /** @type {{ x: number, isDrag: boolean } | undefined} */
  #press;
  /** @type {number | undefined} */
  #chosenWriter;
  #restTimer = 0;

  /**
   * @param {HTMLElement} section
   * @param {Host} host
   */
  constructor(section, host) {
    this.#picture = /** @type {Picture} */ (JSON.parse(section.dataset.picture ?? ""));
    keepColours(this.#picture.writers);
    this.#lanes = new Lanes(this.#picture);
    this.#host = host;
    this.#clock = new Clock(host.zone);
    this.#axis = one("canvas.axis", HTMLCanvasElement, section);
    this.#canvas = one("canvas.marks", HTMLCanvasElement, section);
    this.#scroller = one(".lanes", HTMLElement, section);
    this.#links = all(".labels a", HTMLAnchorElement, section);
    this.#shown = { from: this.#picture.from, to: this.#picture.to };
    this.#redraw = redrawer(this.#canvas, () => this.#draw(), host.signal);
    this.#scroller.style.setProperty("--lanes", String(this.#links.length));
    host.signal.addEventListener("abort", () => clearTimeout(this.#restTimer));

    this.#scroller.addEventListener("scroll", this.#redraw);
    this.#scroller.addEventListener("keydown", (event) => this.#key(event));
    this.#canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.#canvas.addEventListener("pointerdown", (event) => this.#beginPress(event));
    this.#canvas.addEventListener("pointermove", (event) => this.#point(event));
    this.#canvas.addEventListener("pointerup", (event) => this.#endPress(event));
    this.#canvas.addEventListener("pointercancel", () => this.#endPress());
    this.#canvas.addEventListener("pointerleave", () => showTooltip(""));
    for (const button of all("[data-move]", HTMLButtonElement, section)) {
      button.addEventListener("click", () => this.#step(button.dataset.move));
    }
    for (const item of all("[data-writer]", HTMLElement, section)) {
      const writer = Number(item.dataset.writer);
      one(".swatch", HTMLElement, item).className = `swatch ${this.#picture.writers[writer]?.colour}`;
      for (const type of ["pointerenter", "focusin"]) item.addEventListener(type, () => this.#choose(writer));
      for (const type of ["pointerleave", "focusout"]) item.addEventListener(type, () => this.#choose(undefined));
    }
  }

  get #scale() {
    return new Scale(this.#shown, MARGIN, this.#canvas.clientWidth - MARGIN);
  }

  /** @param {number | undefined} writer */
  #choose(writer) {
    this.#chosenWriter = writer;
    this.#redraw();
  }

  /**
   * Shows so long a period from then, but none of the future.
   * @param {number} from
   * @param {number} length
   */
  #show(from, length) {
    const to = Math.min(from + length, Math.max(this.#picture.present, this.#picture.to));
    this.#shown = { from: to - length, to };
    this.#host.hold();
    showTooltip("");
    this.#redraw();
    clearTimeout(this.#restTimer);
    if (this.#press === undefined) this.#restTimer = setTimeout(() => this.#rest(), REST_MILLIS);
  }

  #rest() {
    const { from, to } = this.#shown;
    if (Math.abs(from - this.#picture.from) + Math.abs(to - this.#picture.to) < 1) this.#host.release();
    else this.#host.release(to >= this.#picture.present ? { from } : { from, to });
  }

  /** @param {number} pixels */
  #pan(pixels) {
    this.#show(this.#shown.from + pixels * this.#scale.millisAPixel, this.#shown.to - this.#shown.from);
  }

  /**
   * The time at `x` stays where it is.
   * @param {number} factor
   * @param {number} [x]
   */
  #zoom(factor, x = this.#canvas.clientWidth / 2) {
    const { from, to } = this.#shown;
    const length = Math.min(LONGEST_MILLIS, Math.max(SHORTEST_MILLIS, (to - from) * factor));
    const fixed = this.#scale.time(x);
    this.#show(fixed - ((fixed - from) * length) / (to - from), length);
  }

  /** Where the mark in sight is that is nearest to the middle, so that zooming in does not end in a void. */
  #mostCentralMark() {
    const focused = this.#picture.lanes[this.#links.findIndex((link) => link.matches(":focus"))];
    const { from, to } = this.#shown;
    const distance = (/** @type {number} */ time) => Math.abs(time - (from + to) / 2);
    const times = (focused?.marks.length ? [focused] : this.#picture.lanes)
      .flatMap((lane) => lane.marks.map((mark) => this.#lanes.timeOf(mark)))
      .filter((time) => from <= time && time <= to);
    if (times.length === 0) return undefined;
    return this.#scale.x(times.reduce((best, time) => (distance(time) < distance(best) ? time : best)));
  }

  /** @param {string | undefined} move */
  #step(move) {
    if (move === "in") this.#zoom(0.5, this.#mostCentralMark());
    else if (move === "out") this.#zoom(2);
    else this.#pan(((move === "earlier" ? -1 : 1) * this.#canvas.clientWidth) / 4);
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    /** @type {Record<string, string | undefined>} */
    const moves = { ArrowLeft: "earlier", ArrowRight: "later", "+": "in", "=": "in", "-": "out" };
    if (moves[event.key]) {
      this.#step(moves[event.key]);
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      const index = this.#links.findIndex((link) => link.matches(":focus"));
      const firstInSight = Math.ceil(this.#scroller.scrollTop / LANE_HEIGHT);
      this.#links[index < 0 ? firstInSight : index + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
    } else {
      return;
    }
    event.preventDefault();
  }

  /**
   * A plain wheel is left to scroll the lanes. A pinch comes as the wheel with Ctrl.
   * @param {WheelEvent} event
   */
  #wheel(event) {
    if (event.ctrlKey || event.metaKey)
      this.#zoom(Math.exp(Math.max(-60, Math.min(60, event.deltaY)) / 150), event.offsetX);
    else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.#pan(event.deltaX || event.deltaY);
    else return;
    event.preventDefault();
  }

  /** @param {PointerEvent} event */
  #beginPress(event) {
    if (event.button !== 0) return;
    this.#press = { x: event.clientX, isDrag: false };
    this.#canvas.setPointerCapture(event.pointerId);
    clearTimeout(this.#restTimer);
    this.#host.hold();
  }

  /** @param {PointerEvent} [event] */
  #endPress(event) {
    if (this.#press === undefined) return;
    const { link, marks } = event && !this.#press.isDrag ? this.#under(event) : { link: undefined, marks: [] };
    this.#press = undefined;
    this.#restTimer = setTimeout(() => this.#rest(), REST_MILLIS);
    if (link === undefined || marks[0] === undefined) return;
    const address = new URL(link.href);
    if (marks[0].detail) address.searchParams.set("record", marks[0].detail.record);
    location.assign(address);
  }

  /** @param {PointerEvent} event */
  #under(event) {
    const y = event.offsetY + this.#scroller.scrollTop;
    const index = Math.floor(y / LANE_HEIGHT);
    const lane = this.#picture.lanes[index];
    const marks = lane ? this.#lanes.at(lane, this.#scale, event.offsetX, (y % LANE_HEIGHT) - LANE_HEIGHT / 2) : [];
    return { link: this.#links[index], marks };
  }

  /** @param {PointerEvent} event */
  #point(event) {
    const press = this.#press;
    if (press && (press.isDrag || Math.abs(event.clientX - press.x) > SLACK)) {
      this.#press = { x: event.clientX, isDrag: true };
      this.#pan(press.x - event.clientX);
      return;
    }
    const { marks } = this.#under(event);
    const { writers, actions, tick, blind } = this.#picture;
    const lines = marks.slice(0, MARKS_IN_TOOLTIP).map(({ mark, detail }) => {
      const [, writer, action, count] = mark;
      const time = this.#lanes.timeOf(mark);
      if (detail) return `${this.#clock.day(time)} ${this.#clock.timeOfDay(time, 1)}\n${detail.text}`;
      const period = this.#clock.period({ from: time - tick / 2, to: time + tick / 2 });
      return `${period}\n${count} × ${actions[action]?.word} by ${writers[writer]?.label}`;
    });
    if (marks.length > MARKS_IN_TOOLTIP) lines.push(`and ${marks.length - MARKS_IN_TOOLTIP} more marks here`);
    showTooltip([...lines, ...blindAt(this.#scale, blind, event.offsetX)].join("\n\n"), event.clientX, event.clientY);
    this.#canvas.style.cursor = marks.length > 0 ? "pointer" : "";
  }

  #draw() {
    const scale = this.#scale;
    const axis = begin(this.#axis);
    const shift = this.#canvas.getBoundingClientRect().left - this.#axis.getBoundingClientRect().left;
    drawAxis(
      axis.context,
      new Scale(this.#shown, scale.left + shift, scale.right + shift),
      this.#clock,
      axis.height / 2,
    );

    const { context, width, height } = begin(this.#canvas);
    drawBlind(context, scale, this.#picture.blind, height);
    drawGrid(context, scale, this.#clock, height);
    // What has been panned or zoomed into sight has not been asked about yet, and must not look empty.
    context.fillStyle = colour("unasked");
    context.fillRect(0, 0, Math.max(0, scale.x(this.#picture.from) - MARGIN), height);
    context.fillRect(Math.min(width, scale.x(this.#picture.to) + MARGIN), 0, width, height);
    const scrolled = this.#scroller.scrollTop;
    const first = Math.max(0, Math.floor(scrolled / LANE_HEIGHT));
    for (const [offset, lane] of this.#picture.lanes.slice(first, first + height / LANE_HEIGHT + 2).entries()) {
      this.#lanes.draw(context, lane, scale, (first + offset) * LANE_HEIGHT - scrolled, this.#chosenWriter);
    }
  }
}
