// Starts the page. Each view is a document of its own, so links, Back and bookmarks are the browser's.

import { ask, rememberPlace } from "./answer.js";
import { one } from "./dom.js";
import { setUpFilters } from "./filters.js";

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => dispatchEvent(new Event("themechange"));
  system.addEventListener("change", announce);
  one("#theme", HTMLButtonElement).addEventListener("click", () => {
    const { dataset } = document.documentElement;
    const isDark = dataset.theme ? dataset.theme === "dark" : system.matches;
    dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", dataset.theme);
    announce();
  });
}

/** @param {MouseEvent} event */
function copyCommand({ target }) {
  if (!(target instanceof HTMLButtonElement && target.matches(".copy") && target.parentElement)) return;
  const code = one("code", HTMLElement, target.parentElement);
  const say = (/** @type {string} */ text) => {
    target.textContent = text;
    setTimeout(() => target.replaceChildren("Copy"), 1500);
  };
  navigator.clipboard.writeText(code.textContent ?? "").then(
    () => say("Copied"),
    () => {
      getSelection()?.selectAllChildren(code);
      say("Selected");
    },
  );
}

// The answer comes later than the document, and so the page restores the reader's place itself.
history.scrollRestoration = "manual";
addEventListener("click", rememberPlace, { capture: true });
addEventListener("popstate", ask);
addEventListener("click", copyCommand);
one(".skip", HTMLAnchorElement).addEventListener("click", (event) => {
  event.preventDefault();
  one("#answer", HTMLElement).focus();
});
one("#local", HTMLAnchorElement).title = Intl.DateTimeFormat().resolvedOptions().timeZone;
setUpTheme();
setUpFilters();
ask();
