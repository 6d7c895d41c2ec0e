// Shortcuts. Everything that they do can also be reached with Tab.

function move(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const step = document.querySelector("[aria-current=step]");
  const from = rows.includes(document.activeElement) ? document.activeElement : step;
  const row = rows[from ? rows.indexOf(from) + by : 0];
  row?.focus();
  if (step) row?.click();
}

const SHORTCUTS = new Map([
  ["j", () => move(1)],
  ["k", () => move(-1)],
  ["/", () => document.querySelector("main input:not([type=hidden])")?.select()],
  ["?", () => document.getElementById("help").togglePopover()],
]);

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  if (!SHORTCUTS.has(event.key)) return;
  event.preventDefault();
  SHORTCUTS.get(event.key)();
});
