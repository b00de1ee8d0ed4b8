// Times in the page's zone, and the ticks of an axis.

/** @import { Period } from "./types.d.ts" */

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 30, 90, 365].map((count) => count * DAY),
];
const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const PIXELS_A_TICK = 96;
const FEWEST_TICKS = 3;

export class Clock {
  #format;

  /** @param {string} zone */
  constructor(zone) {
    this.#format = new Intl.DateTimeFormat("en-US", { timeZone: zone, timeZoneName: "longOffset" });
  }

  /**
   * How far the zone's clocks are ahead of UTC at that time.
   * @param {number} time
   */
  #offset(time) {
    const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d+):(\d+)/.exec(this.#format.format(time)) ?? [];
    return (sign === "-" ? -1 : 1) * (Number(hours) * HOUR + Number(minutes) * MINUTE);
  }

  /**
   * Such as `2026-01-05 09:41:07.250`, which the filters take.
   * @param {number} time
   */
  exact(time) {
    return new Date(time + this.#offset(time)).toISOString().replace("T", " ").slice(0, -1);
  }

  /**
   * Such as `Jan 05`, with its year if it is so old that a reader could mistake that.
   * @param {number} time
   */
  day(time) {
    const text = this.exact(time);
    const year = Date.now() - time > 300 * DAY ? ` ${text.slice(0, 4)}` : "";
    return `${MONTHS[Number(text.slice(5, 7)) - 1]} ${text.slice(8, 10)}${year}`;
  }

  /**
   * Such as `09:41:07`, with as many digits as tell apart times that are `step` apart.
   * @param {number} time
   * @param {number} step
   */
  timeOfDay(time, step) {
    if (step >= MINUTE) return this.exact(time).slice(11, 16);
    return this.exact(time).slice(11, step >= SECOND ? 19 : 23);
  }

  /**
   * Such as `Jan 05 09:41:07 to 09:43:00`.
   * @param {Period} period
   */
  period({ from, to }) {
    const step = Math.min(to - from, SECOND);
    const endDay = this.day(to) === this.day(from) ? "" : `${this.day(to)} `;
    return `${this.day(from)} ${this.timeOfDay(from, step)} to ${endDay}${this.timeOfDay(to, step)}`;
  }

  /**
   * Round times within the period, as many as fit. A midnight is labelled with its day.
   * @param {Period} period
   * @param {number} width
   * @returns {{ time: number, label: string }[]}
   */
  ticks({ from, to }, width) {
    const wanted = (to - from) / Math.max(FEWEST_TICKS, width / PIXELS_A_TICK);
    const step = STEPS.find((own) => own >= wanted) ?? wanted;
    const offset = this.#offset(from);
    const ticks = [];
    for (let wall = Math.ceil((from + offset) / step) * step; wall - offset <= to; wall += step) {
      // Where the clocks change, long steps stay on round hours.
      const time = wall - (step > HOUR ? this.#offset(wall - offset) : offset);
      const isMidnight = this.exact(time).endsWith("00:00:00.000");
      ticks.push({ time, label: isMidnight || step >= DAY ? this.day(time) : this.timeOfDay(time, step) });
    }
    return ticks;
  }
}
