// Comparing any two steps: mark one, and go to the other, in any thread.

import { go } from "./navigation.js";

const KEY = `marked step of ${new URL("./", location.href).pathname}`;

function label() {
  const button = document.getElementById("mark");
  if (!button) return;
  const marked = sessionStorage.getItem(KEY);
  button.hidden = false;
  if (!marked) button.textContent = "Mark for comparing";
  else if (marked === button.dataset.mark) button.textContent = "Marked: choose another step";
  else button.textContent = "Compare with the marked step";
}

document.addEventListener("content", label);

document.addEventListener("click", (event) => {
  const own = event.target.closest("#mark")?.dataset.mark;
  if (!own) return;
  const marked = sessionStorage.getItem(KEY);
  if (marked) sessionStorage.removeItem(KEY);
  else sessionStorage.setItem(KEY, own);
  if (marked && marked !== own) go(`./compare?${new URLSearchParams({ a: marked, b: own })}`);
  else label();
});
