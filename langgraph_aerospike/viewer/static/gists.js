// Filling in what last happened in each listed thread, once its row is in view.

import { fragment } from "./requests.js";

// One at a time, so that a click never waits behind them.
let previous = Promise.resolve();

async function fill(line) {
  if (!line.isConnected) return;
  try {
    line.replaceChildren(await fragment(line.dataset.gist, { quiet: true }));
  } catch (error) {
    line.textContent = error.message;
    line.classList.add("failed");
  }
}

const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    observer.unobserve(target);
    previous = previous.then(() => fill(target));
  }
});

document.addEventListener("content", () => {
  observer.disconnect();
  for (const line of document.querySelectorAll("[data-gist]:empty")) observer.observe(line);
});
