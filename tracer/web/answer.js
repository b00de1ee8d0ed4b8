// Fetches the answer to the address into the page, and again while it is live or may get better.

/** @import { Host } from "./types.d.ts" */

import { Activity } from "./activity.js";
import { Clock } from "./clock.js";
import { all, fetchPart, one, showTooltip } from "./dom.js";
import { showPeriod } from "./filters.js";
import { LANE_HEIGHT } from "./lanes.js";
import { Timeline } from "./timeline.js";

const LIVE_MILLIS = 2000;
const RETRY_MILLIS = 4000;
/** Agents share their nodes with the API servers, so the page rests this many times as long as an answer took. */
const REST_FACTOR = 4;
const AGE = /^\d+\s*[a-z][a-z\d\s]*$/i;

const main = one("#answer", HTMLElement);
const lost = one("#lost", HTMLElement);
let asking = new AbortController();
let shown = new AbortController();
let timer = 0;
let isHeld = false;
/** The answer on the page is not to the question in the address. */
let isOutdated = true;

/**
 * What identifies a link or a control from one answer to the next.
 * @param {Element | null} element
 */
function identity(element) {
  const address = element instanceof HTMLAnchorElement ? new URL(element.href) : undefined;
  for (const end of ["since", "until"]) address?.searchParams.delete(end);
  const place = element?.closest("[id]")?.id;
  return element && main.contains(element) ? `${place} ${element.tagName} ${address ?? ""}` : undefined;
}

/** Where the reader is within the answer. It is kept in the history, so that Back returns there. */
function place() {
  const scrolled = main.querySelector("#lanes")?.scrollTop ?? 0;
  return {
    open: all("details[open]", HTMLDetailsElement, main).map((details) => details.id),
    focused: identity(document.activeElement),
    topLane:
      scrolled > 0 ? identity(all(".labels a", Element, main)[Math.round(scrolled / LANE_HEIGHT)] ?? null) : undefined,
    scrollY,
  };
}

/** @param {ReturnType<typeof place>} before */
function returnTo(before) {
  for (const details of all("details", HTMLDetailsElement, main)) details.open = before.open.includes(details.id);
  if (before.topLane) {
    const index = all(".labels a", Element, main).findIndex((link) => identity(link) === before.topLane);
    main.querySelector("#lanes")?.scrollTo(0, Math.max(0, index) * LANE_HEIGHT);
  }
  if (before.focused) {
    const controls = all("a, button, summary, [tabindex]", HTMLElement, main);
    const same = controls.find((control) => identity(control) === before.focused);
    // A lane may be gone, and the keys must go on working.
    const lanes = controls.find((control) => control.id === "lanes" && before.focused?.startsWith("lanes "));
    (same ?? lanes)?.focus({ preventScroll: true });
  }
  scrollTo(0, before.scrollY);
}

/** The headline matters most, so the page moves only for a record that is far down its list. */
function scrollToPointedOut() {
  main.querySelector(".row:nth-child(n + 6).pointed-out")?.scrollIntoView({ block: "center" });
}

export function rememberPlace() {
  if (main.querySelector(".answer")) history.replaceState(place(), "");
}

/**
 * Has the address hold exact times in place of such as `10:00`, so that it means the same in any zone and on any day.
 * @param {DOMStringMap} read How the server read the question.
 */
function settleAddress(read) {
  const address = new URL(location.href);
  for (const end of ["since", "until"]) {
    const typed = address.searchParams.get(end) ?? "";
    const isAge = AGE.test(typed) && !/[ap]m$/i.test(typed);
    if (read[end] && !isAge) address.searchParams.set(end, read[end]);
  }
  history.replaceState(history.state, "", address);
}

/** @type {Host["hold"]} */
function hold() {
  isHeld = true;
  asking.abort();
}

/** @type {Host["release"]} */
function release(period) {
  const wasHeld = isHeld;
  isHeld = false;
  if (period === undefined) {
    if (wasHeld) planNext(0);
    return;
  }
  const address = new URL(location.href);
  const query = address.searchParams;
  for (const key of ["until", "before", "page"]) query.delete(key);
  query.set("since", new Date(Math.floor(period.from)).toISOString());
  if (period.to !== undefined) query.set("until", new Date(Math.ceil(period.to)).toISOString());
  rememberPlace();
  if (period.to !== undefined && query.has("live")) {
    query.delete("live");
    location.assign(address);
    return;
  }
  history.pushState(null, "", address);
  ask();
}

/** @param {DocumentFragment} answer */
function show(answer) {
  const before = history.state && isOutdated ? history.state : main.querySelector(".answer") && place();
  shown.abort();
  shown = new AbortController();
  showTooltip("");
  main.replaceChildren(answer);
  const read = one(".answer", HTMLElement, main).dataset;
  if (read.zone !== undefined) {
    settleAddress(read);
    showPeriod(new Clock(read.zone));
    const host = { zone: read.zone, signal: shown.signal, hold, release };
    for (const canvas of all("canvas.activity", HTMLCanvasElement, main)) new Activity(canvas, host);
    for (const section of all(".timeline", HTMLElement, main)) new Timeline(section, host);
  }
  if (before) returnTo(before);
  else scrollToPointedOut();
  isOutdated = false;
  main.ariaBusy = "false";
}

/** @param {number} took How long the last answer took. */
function planNext(took) {
  clearTimeout(timer);
  const query = new URLSearchParams(location.search);
  const isLive = query.has("live") && !query.has("until");
  const rest = took * REST_FACTOR;
  if (isOutdated && lost.hidden) timer = setTimeout(refresh);
  else if (!lost.hidden || main.querySelector("[data-retry]"))
    timer = setTimeout(refresh, Math.max(RETRY_MILLIS, rest));
  else if (isLive) timer = setTimeout(refresh, Math.max(LIVE_MILLIS, rest));
}

/** Asks again, unless nobody is looking or the reader is in the middle of something. */
async function refresh() {
  const selection = getSelection();
  const isSelecting = selection !== null && !selection.isCollapsed && main.contains(selection.anchorNode);
  if (isHeld) return;
  if (!isOutdated && (document.hidden || isSelecting)) return planNext(0);
  asking.abort();
  asking = new AbortController();
  const { signal } = asking;
  const began = performance.now();
  const view = location.pathname.split("/").at(-1);
  const answer = await fetchPart(`answers/${view}`, new URLSearchParams(location.search), signal).catch(
    () => undefined,
  );
  if (signal.aborted) return;
  lost.hidden = answer !== undefined;
  if (answer) show(answer);
  planNext(performance.now() - began);
}

/** Puts the question that is in the address now. */
export function ask() {
  clearTimeout(timer);
  isHeld = false;
  isOutdated = true;
  main.ariaBusy = "true";
  refresh();
}
