// Talking to the viewer, with a sign of it while that lasts, and a plain word when it fails.

const progress = document.getElementById("progress");
const notice = document.getElementById("notice");
const NOTICE_MILLISECONDS = 5000;
let underWay = 0;
let noticeTimer;

export function tell(text, { failed = false, stays = failed } = {}) {
  clearTimeout(noticeTimer);
  notice.textContent = text;
  notice.classList.toggle("failed", failed);
  if (!stays) noticeTimer = setTimeout(tell, NOTICE_MILLISECONDS, "", { stays: true });
}

export function dismissFailure() {
  if (notice.classList.contains("failed")) tell("");
}

notice.addEventListener("click", dismissFailure);

export async function request(url, { quiet = false, ...options } = {}) {
  const count = quiet ? 0 : 1;
  underWay += count;
  progress.hidden = underWay === 0;
  try {
    return await fetch(url, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("The viewer does not answer. Is it still running?");
  } finally {
    underWay -= count;
    progress.hidden = underWay === 0;
  }
}

export async function documentOf(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/** Fetch a piece of a page, or throw the viewer's explanation. */
export async function fragment(url, options) {
  const response = await request(url, options);
  if (response.status === 403) throw new Error("You may no longer do this. Load the page again.");
  const found = await documentOf(response);
  const failure = found.querySelector("[data-failure]")?.textContent;
  const piece = found.querySelector("[data-fragment]");
  if (!piece) throw new Error(failure ?? `The viewer answered with status ${response.status}.`);
  return piece;
}
