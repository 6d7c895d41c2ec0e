// Following links without a reload, so that a thread's panes keep their place and the focus.

import { dismissFailure, documentOf, request, tell } from "./requests.js";

const pageOf = (url) => url.pathname + url.search;
let shown = pageOf(location);
let latest;

export function announceContent() {
  document.dispatchEvent(new Event("content"));
}

export const isLoading = () => Boolean(latest);

/** Show a URL. With `replace`, Back skips it. Resolves to whether it was shown. */
export async function go(url, { replace = false } = {}) {
  latest?.abort();
  const { signal } = (latest = new AbortController());
  const target = new URL(url, location.href);
  try {
    const fresh = await documentOf(await request(target, { signal }));
    if (!fresh.getElementById("page")) {
      // Such as the application's login page.
      location.assign(target);
      return false;
    }
    const isSame = pageOf(target) === pageOf(location);
    if (!(isSame || replace)) history.replaceState(place(), "");
    if (!isSame) history[replace ? "replaceState" : "pushState"](null, "", target);
    swap(fresh, { staysPut: isSame && shown === pageOf(target) });
    return true;
  } catch (error) {
    if (!signal.aborted) tell(error.message, { failed: true });
    return false;
  } finally {
    if (latest?.signal === signal) latest = undefined;
  }
}

/** Where the reader is on this page, for when they come back to it. */
function place() {
  const rows = [...document.querySelectorAll(".rows [data-row]")];
  return { top: scrollY, row: rows.indexOf(document.activeElement) };
}

function swap(fresh, { staysPut }) {
  const threadIn = (root) => root.querySelector("[data-thread]")?.dataset.thread;
  const isSameThread = threadIn(fresh) && threadIn(fresh) === threadIn(document);
  const panes = isSameThread ? [...document.querySelectorAll(".scroller[id]")] : [];
  const places = panes.map((pane) => [pane.id, pane.scrollTop]);
  const opened = isSameThread ? [...document.querySelectorAll(".cards > .subgraph[open]")] : [];
  const focused = document.activeElement;

  document.title = fresh.title;
  document.getElementById("page").replaceWith(fresh.getElementById("page"));
  shown = pageOf(location);
  for (const call of opened) {
    document.querySelector(`[data-src="${CSS.escape(call.dataset.src)}"]`)?.replaceWith(call);
  }
  for (const [id, top] of places) document.getElementById(id).scrollTop = top;
  if (!(isSameThread || staysPut)) scrollTo(0, 0);
  if (!document.querySelector("dialog[open]")) {
    const row = focused.matches("[data-row]") && document.querySelector("[aria-current=step]");
    const next = document.getElementById(focused.id) || row || document.getElementById("main");
    next.focus({ preventScroll: true });
  }
  announceContent();
  reveal();
}

/** Scroll each pane to the chosen step, and the window to the URL's anchor. */
export function reveal() {
  const cards = [...document.querySelectorAll(".story .scroller > .cards > :not(.later, .divider)")];
  const isAtEnd = !document.querySelector(".later");
  const card = isAtEnd ? cards.at(-1) : (cards.find((c) => c.matches(".chosen")) ?? cards.at(-1));
  for (const element of [document.querySelector("[aria-current=step]"), card]) {
    const pane = element?.closest(".scroller");
    if (!pane) continue;
    const [inner, outer] = [element, pane].map((e) => e.getBoundingClientRect());
    if (inner.top < outer.top || inner.bottom > outer.bottom) {
      pane.scrollTop += inner.top - outer.top - Math.max(12, (outer.height - inner.height) / 2);
    }
  }
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='./']:not([target], [download])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  dismissFailure();
  go(link.href);
});

document.addEventListener("submit", (event) => {
  if (event.target.method !== "get") return;
  event.preventDefault();
  dismissFailure();
  const filled = [...new FormData(event.target)].filter(([, value]) => value);
  const query = filled.length ? `?${new URLSearchParams(filled)}` : "";
  go(event.target.getAttribute("action") + query);
});

addEventListener("popstate", async ({ state }) => {
  if (pageOf(location) === shown || !(await go(location.href, { replace: true })) || !state) return;
  document.querySelectorAll(".rows [data-row]")[state.row]?.focus({ preventScroll: true });
  scrollTo(0, state.top);
});
