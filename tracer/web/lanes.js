// Draws the timeline's marks. Only the lanes and the times that are in sight cost anything.

/** @import { Scale } from "./canvas.js" */
/** @import { Lane, Mark, Picture } from "./types.d.ts" */

import { colour } from "./canvas.js";

/** As in pictures.css. */
export const LANE_HEIGHT = 28;
/** A mark reaches this far from its centre. */
const REACH = 7;
/** Where a lane has several writers, each has one of these levels, so that a fight is a zigzag. */
const LEVELS = [[0], [-4, 4], [-6, 0, 6]];

/**
 * Within one bar, these actions' marks stand beside the others.
 * @type {Record<string, number | undefined>}
 */
const SIDES = { created: -1, deleted: 1, "deletion asked": 1, evicted: 1 };

export class Lanes {
  #picture;
  #paths;
  /** @type {WeakMap<Lane, Map<number, number>>} */
  #levels = new WeakMap();

  /** @param {Picture} picture */
  constructor(picture) {
    this.#picture = picture;
    this.#paths = picture.actions.map(({ path }) => new Path2D(path));
  }

  /** @param {Mark} mark */
  timeOf([tick]) {
    const { from, tick: length, isCounted } = this.#picture;
    return from + (isCounted ? tick + 0.5 : tick) * length;
  }

  /**
   * How many pixels a mark covers on each side.
   * @param {Scale} scale
   */
  #reach(scale) {
    return Math.max(REACH, this.#picture.tick / scale.millisAPixel / 2);
  }

  /**
   * How far from the lane's middle each of its writers' marks are.
   * @param {Lane} lane
   */
  #levelsOf(lane) {
    const known = this.#levels.get(lane);
    if (known) return known;
    const writers = [...new Set(lane.marks.map(([, writer]) => writer))].sort((a, b) => a - b);
    const offsets = LEVELS[Math.min(writers.length, LEVELS.length) - 1] ?? [0];
    const levels = new Map(writers.map((writer, rank) => [writer, offsets[rank % offsets.length] ?? 0]));
    this.#levels.set(lane, levels);
    return levels;
  }

  /**
   * The places in the lane of the first mark between two times, and of the one after the last.
   * @param {Lane} lane
   * @param {number} from
   * @param {number} to
   */
  #between({ marks }, from, to) {
    const firstAfter = (/** @type {number} */ time) => {
      let low = 0;
      let high = marks.length;
      while (low < high) {
        const middle = (low + high) >> 1;
        if (this.timeOf(/** @type {Mark} */ (marks[middle])) < time) low = middle + 1;
        else high = middle;
      }
      return low;
    };
    return { first: firstAfter(from), end: firstAfter(to) };
  }

  /**
   * The marks under a point, nearest first. `y` is from the lane's middle.
   * @param {Lane} lane
   * @param {Scale} scale
   * @param {number} x
   * @param {number} y
   */
  at(lane, scale, x, y) {
    const { first, end } = this.#between(lane, scale.time(x - this.#reach(scale)), scale.time(x + this.#reach(scale)));
    const levels = this.#levelsOf(lane);
    const near = lane.marks.slice(first, end).map((mark, index) => ({
      mark,
      detail: lane.details[first + index],
      distance: Math.hypot(scale.x(this.timeOf(mark)) - x, (levels.get(mark[1]) ?? 0) - y),
    }));
    return near.sort((a, b) => a.distance - b.distance);
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Lane} lane
   * @param {Scale} scale
   * @param {number} top
   * @param {number | undefined} chosenWriter All others are faint.
   */
  draw(context, lane, scale, top, chosenWriter) {
    context.fillStyle = colour("band");
    for (const [from, to] of lane.bands) {
      context.fillRect(scale.x(from) - REACH - 2, top, scale.x(to) - scale.x(from) + 2 * REACH + 4, LANE_HEIGHT);
    }
    context.fillStyle = colour("grid");
    context.fillRect(0, top + LANE_HEIGHT - 1, context.canvas.clientWidth, 1);

    const tickWidth = this.#picture.tick / scale.millisAPixel;
    const reach = this.#reach(scale);
    const { first, end } = this.#between(lane, scale.time(-reach), scale.time(context.canvas.clientWidth + reach));
    const levels = this.#levelsOf(lane);
    /** @type {Map<number, number>} */
    const lastDrawn = new Map();
    // People come first among the writers, and are drawn last, so that no controller's mark covers theirs.
    const marks = lane.marks.slice(first, end).sort((a, b) => b[1] - a[1]);
    context.save();
    for (const mark of marks) {
      const [, writer, action] = mark;
      const x = scale.x(this.timeOf(mark));
      const kind = writer * this.#paths.length + action;
      const path = this.#paths[action];
      if (path === undefined || x - (lastDrawn.get(kind) ?? -Infinity) < 2) continue;
      lastDrawn.set(kind, x);
      const y = top + LANE_HEIGHT / 2 + (levels.get(writer) ?? 0);
      context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, x * devicePixelRatio, y * devicePixelRatio);
      const opacity = chosenWriter === undefined || chosenWriter === writer ? 1 : 0.12;
      context.fillStyle = colour(this.#picture.writers[writer]?.colour ?? "other");
      if (this.#picture.isCounted) {
        // Evenly spaced marks would look like a schedule, so a bar shows all the time that one stands for.
        context.globalAlpha = opacity * 0.3;
        context.fillRect(-tickWidth / 2, -2.5, tickWidth, 5);
        context.translate(
          tickWidth > 3 * REACH ? (SIDES[this.#picture.actions[action]?.word ?? ""] ?? 0) * REACH : 0,
          0,
        );
        context.scale(0.75, 0.75);
      }
      context.globalAlpha = opacity;
      context.fill(path, "evenodd");
    }
    context.restore();
  }
}
