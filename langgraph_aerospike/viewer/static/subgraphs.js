// Loading a subgraph call when it is opened.

import { announceContent } from "./navigation.js";
import { fragment } from "./requests.js";

async function load({ target: call }) {
  if (!call.matches("[data-src][open]") || call.querySelector("[data-fragment]")) return;
  const inside = call.querySelector(".inside");
  try {
    inside.replaceChildren(await fragment(call.dataset.src));
    announceContent();
  } catch (error) {
    inside.textContent = error.message;
  }
}

// This event does not bubble.
document.addEventListener("toggle", load, { capture: true });
