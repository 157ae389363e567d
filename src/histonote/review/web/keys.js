// The keyboard. A view lists its keys once, and that list is also its help. Keys that are typed
// while something loads are meant for what is loading, so they wait for it.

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
let waiting = [];
let holds = 0;
let deafUntil = 0;
let arrive = null;

function hold() {
  holds += 1;
  return () => {
    holds -= 1;
    while (!holds && waiting.length) press(waiting.shift());
  };
}

/** Keys wait until the answer to `request` has been drawn. If it fails, they are dropped. */
export function holdKeysFor(request) {
  const release = hold();
  request.catch(() => (waiting = [])).then(() => setTimeout(release));
  return request;
}

/** Keys wait until the function that this returns is called. */
export function whileNavigating() {
  const release = arrive ? null : hold();
  return (arrive ??= () => {
    arrive = null;
    release();
  });
}

export function navigate(hash) {
  whileNavigating(); // now, as the browser tells of the new address only later
  if (location.hash === hash) dispatchEvent(new Event("hashchange"));
  else location.hash = hash;
}

/** For when there is no next case: the keys typed for it must not change this one. */
export function dropKeys() {
  waiting = [];
  deafUntil = performance.now() + 600;
}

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
  if (target.matches("input[type=search]")) return !["Escape", "ArrowDown", "Enter"].includes(key);
  if (target.matches("input[type=text], textarea")) return key !== "Escape";
  if (target.matches("select, input[type=range]"))
    return key.startsWith("Arrow") || key === "Enter";
  if (target.isContentEditable) return key.startsWith("Arrow");
  return key === "Enter" && !holds && target.matches("a, button, summary");
}

const bindingOf = (key) => bindings.find(({ keys }) => keys.includes(key));
const press = (key) => bindingOf(key)?.run(key);

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]") || belongsToControl(event)) return;
  if (event.target.matches("input[type=search], input[type=text]")) {
    event.target.blur();
    if (event.key === "Escape") return;
  }
  const shifted =
    event.shiftKey && event.key.startsWith("Arrow") ? `Shift ${event.key}` : event.key;
  const key = shifted.length === 1 ? shifted.toLowerCase() : shifted;
  const isOurs = holds ? !/^(F\d+|Tab)$/.test(key) : bindingOf(key);
  if (!isOurs) return;
  event.preventDefault();
  if (performance.now() < deafUntil) return;
  if (holds && !event.repeat) waiting.push(key);
  else if (!holds && (bindingOf(key).repeats || !event.repeat)) press(key);
});

// A button that was clicked gives up the focus, or it would take the next Enter.
addEventListener(
  "click",
  ({ target, detail }) => detail && target.closest?.("main button")?.blur(),
);
