// The keyboard. A view lists its keys once, and that list is also its help.

import { dialog, h } from "./dom.js";

const NAMES = {
  ArrowUp: "↑",
  ArrowDown: "↓",
  ArrowLeft: "←",
  ArrowRight: "→",
  Escape: "Esc",
  Backspace: "⌫",
  Delete: "Del",
};
let bindings = [];

/** Each binding is `{keys, does, run(key), repeats}`. Only one that `repeats` acts on a held key. */
export function bind(list) {
  bindings = [...list, { keys: ["?"], does: "Show these keys", run: showKeys }];
}

export function showKeys() {
  const shown = (key) =>
    h(
      "kbd",
      key
        .split(" ")
        .map((part) => NAMES[part] ?? part)
        .join(" "),
    );
  const rows = bindings.map(({ keys, does, as = keys }) =>
    h("div", h("dt", as.map(shown)), h("dd", does)),
  );
  dialog(
    "Keys",
    h("dl.keys", rows),
    h("p.faint", "histonote is a research tool, not a medical device."),
  );
}

/** Whether the focused control has its own use for the key. */
function belongsToControl({ target, key }) {
  if (target.matches("input[type=search], textarea")) return !["Escape", "ArrowDown"].includes(key);
  if (target.matches("select, input[type=range]"))
    return key.startsWith("Arrow") || key === "Enter";
  if (target.isContentEditable) return key.startsWith("Arrow");
  return key === "Enter" && target.matches("a, button, summary");
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]") || belongsToControl(event)) return;
  if (event.target.matches("input[type=search]")) event.target.blur();
  const shifted =
    event.shiftKey && event.key.startsWith("Arrow") ? `Shift ${event.key}` : event.key;
  const key = shifted.length === 1 ? shifted.toLowerCase() : shifted;
  const binding = bindings.find(({ keys }) => keys.includes(key));
  if (!binding) return;
  event.preventDefault();
  if (binding.repeats || !event.repeat) binding.run(key);
});
