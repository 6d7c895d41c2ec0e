// Asking before a change, sending it, and following a run as its steps arrive.

import { announceContent, go } from "./navigation.js";
import { fragment, request, tell } from "./requests.js";

const dialog = document.getElementById("dialog");

document.addEventListener("click", async (event) => {
  if (event.target.closest("[data-close]")) dialog.close();
  const opener = event.target.closest("[data-dialog]");
  if (!opener) return;
  try {
    dialog.replaceChildren(await fragment(opener.dataset.dialog));
    announceContent();
    dialog.showModal();
  } catch (error) {
    tell(error.message, { failed: true });
  }
});

dialog.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  const body = JSON.stringify(Object.fromEntries(new FormData(form, event.submitter)));
  const buttons = form.querySelectorAll("button");
  for (const button of buttons) button.disabled = true;
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await request(form.getAttribute("action"), { method: "POST", headers, body });
    if (!response.ok || response.redirected) throw new Error(await reasonIn(response));
    if (response.headers.get("Content-Type") === "application/json") return show(form, await response.json());
    dialog.close();
    await (response.headers.has("Content-Disposition") ? save(response) : follow(response));
  } catch (error) {
    const problem = form.querySelector(".problem");
    Object.assign(problem, { textContent: error.message, hidden: false });
    if (!dialog.open) tell(error.message, { failed: true });
  } finally {
    for (const button of buttons) button.disabled = false;
  }
});

// Enter in a field would press the first button, which need not be the one that stands out.
dialog.addEventListener("keydown", (event) => {
  // A key that is held down must not go on to press the button.
  if (event.key === "Enter" && event.repeat && !event.target.matches("textarea")) event.preventDefault();
  const primary = dialog.querySelector("button.primary:not([hidden])");
  const first = dialog.querySelector("button:not([type=button])");
  if (event.key !== "Enter" || !event.target.matches("input") || !primary || primary === first) return;
  event.preventDefault();
  primary.focus();
});

/** Show what a change would do, and the button that makes it. */
function show(form, { preview, seen }) {
  Object.assign(form.querySelector("[data-preview]"), { textContent: preview, hidden: false });
  form.querySelector(".problem").hidden = true;
  form.querySelector("[data-confirm]").hidden = !seen;
  form.elements.seen.value = seen;
}

// A preview holds only for what was typed then.
dialog.addEventListener("input", () => {
  for (const stale of dialog.querySelectorAll("[data-preview], [data-confirm]")) stale.hidden = true;
});

/** A link that ends in a button's id, such as #redact, opens its dialog. */
export function openLinked() {
  document.getElementById(location.hash.slice(1))?.closest("[data-dialog]")?.click();
}

async function reasonIn(response) {
  const type = response.headers.get("Content-Type") ?? "";
  if (type.startsWith("application/json")) return (await response.json()).error;
  if (type.startsWith("text/plain")) return response.text();
  return "The answer did not come from the viewer. Load the page again, and see what was done.";
}

async function save(response) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = response.headers.get("Content-Disposition").match(/filename="(.*)"/)[1];
  link.click();
  setTimeout(URL.revokeObjectURL, 60_000, link.href);
}

/** Act on the events that events.py describes. */
async function follow(response) {
  let watched;
  try {
    for await (const events of batchesOf(response)) {
      const { location: next, running, notice, error } = Object.assign({}, ...events);
      const isOver = Boolean(notice ?? error);
      document.body.classList.toggle("running", !isOver);
      if (!isOver) tell(running ? `Running ${running}…` : "Running…", { stays: true });
      if (next !== undefined) watched = new URL(next, location.href).href;
      // Someone who has gone on to another page or step is left there.
      if (next !== undefined || location.href === watched) await go(watched);
      if (isOver) return tell(notice ?? error, { failed: Boolean(error) });
    }
  } catch {
    // The connection broke, which is told below.
  } finally {
    document.body.classList.remove("running");
  }
  throw new Error("Lost touch with the run, which may still go on. Load the page again.");
}

/** Yield all the lines of JSON that have arrived, so that quick steps share one refresh. */
async function* batchesOf(response) {
  const reader = response.body.getReader();
  const decoder = new TextDecoder();
  let unfinished = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (unfinished + decoder.decode(read.value, { stream: true })).split("\n");
    unfinished = lines.pop();
    if (lines.length) yield lines.map((line) => JSON.parse(line));
  }
}
