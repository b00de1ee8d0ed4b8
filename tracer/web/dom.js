// Small helpers for the document.

/**
 * The first match, which the server's templates are sure to have.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 * @returns {T}
 */
export function one(selector, type, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 * @returns {T[]}
 */
export function all(selector, type, within = document) {
  return [...within.querySelectorAll(selector)].flatMap((found) => (found instanceof type ? [found] : []));
}

// The only way by which text becomes markup. It is given nothing but the server's templates, which escape callers' text.
const passThrough = { createHTML: (/** @type {string} */ html) => html };
const policy = window.trustedTypes?.createPolicy("answers", passThrough) ?? passThrough;

/**
 * Fetches a part of the page from the server.
 * @param {string} path
 * @param {URLSearchParams} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<DocumentFragment>}
 */
export async function fetchPart(path, query, signal) {
  const headers = { "browser-zone": Intl.DateTimeFormat().resolvedOptions().timeZone };
  const response = await fetch(`${path}?${query}`, { headers, signal: signal ?? null });
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const template = document.createElement("template");
  template.innerHTML = policy.createHTML(await response.text());
  return template.content;
}

const tooltip = one("#tooltip", HTMLElement);

/**
 * Shows plain text beside a point of the window, or nothing if the text is empty.
 * @param {string} text
 * @param {number} [x]
 * @param {number} [y]
 */
export function showTooltip(text, x = 0, y = 0) {
  tooltip.hidden = text === "";
  tooltip.textContent = text;
  if (text === "") return;
  const left = Math.max(4, Math.min(x + 14, document.documentElement.clientWidth - tooltip.offsetWidth - 8));
  const fitsBelow = y + 18 + tooltip.offsetHeight < innerHeight;
  tooltip.style.transform = `translate(${left}px, ${fitsBelow ? y + 18 : y - tooltip.offsetHeight - 10}px)`;
}
