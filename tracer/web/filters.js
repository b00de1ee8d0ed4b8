// The form of filters: its suggestions, and its period, which the pictures change too.

/** @import { Clock } from "./clock.js" */

import { all, fetchPart, one } from "./dom.js";

const form = one("#filters", HTMLFormElement);
const ENDS = /** @type {const} */ (["since", "until"]);

/** What is in the form now. A time that is as it was shown keeps its exact value. */
function entered() {
  const query = new URLSearchParams();
  for (const input of all("input[name]", HTMLInputElement, form)) {
    const { shown, exact } = input.dataset;
    const value = exact && input.value === shown ? exact : input.value.trim();
    if (value !== "" && (input.type !== "checkbox" || input.checked)) query.append(input.name, value);
  }
  // A period with an end has nothing to follow.
  if (query.has("until")) query.delete("live");
  return query;
}

/**
 * Has the form, and the links that keep the period, agree with the address.
 * @param {Clock} clock
 */
export function showPeriod(clock) {
  const query = new URLSearchParams(location.search);
  for (const end of ENDS) {
    const input = one(`input[name=${end}]`, HTMLInputElement, form);
    const value = query.get(end) ?? "";
    const shown = value.endsWith("Z") && Date.parse(value) ? clock.exact(Date.parse(value)).slice(0, 19) : value;
    // What the user is typing stays.
    if (input.dataset.exact !== value && (input.dataset.exact !== undefined || input.value === input.defaultValue)) {
      input.value = shown;
    }
    Object.assign(input.dataset, { shown, exact: value });
    for (const link of all(`a[data-keeps~=${end}]`, HTMLAnchorElement)) {
      const address = new URL(link.href);
      if (value === "") address.searchParams.delete(end);
      else address.searchParams.set(end, value);
      link.href = address.href;
    }
  }
  for (const link of all("#periods a", HTMLAnchorElement)) {
    const own = new URL(link.href).searchParams;
    link.ariaCurrent = ENDS.every((end) => own.get(end) === query.get(end)) ? "true" : null;
  }
}

/**
 * Offers the values that go with the other filters.
 * @param {HTMLInputElement} input
 */
async function suggest(input) {
  const query = entered();
  query.delete(input.name);
  // An object's own name would leave only its own type and namespace to suggest.
  if (input.name === "namespace" || input.name === "resource") query.delete("name");
  const list = input.list;
  if (list === null || list.dataset.query === String(query)) return;
  // A server that has gone is announced by the answer.
  const options = await fetchPart(`suggestions/${input.name}`, query).catch(() => undefined);
  if (options === undefined) return;
  list.replaceChildren(options);
  list.dataset.query = String(query);
}

export function setUpFilters() {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const focused = document.activeElement;
    if (focused instanceof HTMLInputElement && focused.type === "checkbox")
      sessionStorage.setItem("focus", focused.name);
    location.assign(`${form.getAttribute("action")}?${entered()}`);
  });
  for (const input of all("input[type=checkbox]", HTMLInputElement, form)) {
    input.addEventListener("change", () => form.requestSubmit());
    if (input.name === sessionStorage.getItem("focus")) input.focus();
  }
  sessionStorage.removeItem("focus");
  for (const input of all("input[list]", HTMLInputElement, form)) input.addEventListener("focus", () => suggest(input));

  const unfold = one("#unfold", HTMLButtonElement);
  const setUnfolded = (/** @type {boolean} */ isUnfolded) => {
    unfold.ariaExpanded = String(form.classList.toggle("unfolded", isUnfolded));
  };
  unfold.addEventListener("click", () => setUnfolded(unfold.ariaExpanded !== "true"));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    setUnfolded(true);
    one("input[list]", HTMLInputElement, form).select();
  });
}
