// Shows the view that the address names: `#/`, `#/case?slide=…` or `#/notes?note=…`.

import { get, saved } from "./api.js";
import { caseView } from "./case.js";
import { button, empty, fill, notify } from "./dom.js";
import { bind } from "./keys.js";
import { notesView } from "./notes.js";
import { showBar } from "./shell.js";
import { worklistView } from "./worklist.js";

// Each resolves to {title, element, keys}, with `open` and `close` if it needs them.
const VIEWS = { "": worklistView, case: caseView, notes: notesView };
const main = document.getElementById("view");
let shown = null;
let visits = 0;

async function visit() {
  const number = ++visits;
  const [, path = "", search] = location.hash.match(/^#\/(case|notes|)(?:\?(.*))?$/) ?? [];
  bind([]); // a key that is meant for the next case must not change the last one
  main.ariaBusy = true;
  const view = await build(path, Object.fromEntries(new URLSearchParams(search))).catch(failure);
  if (number !== visits) return;
  shown?.close?.();
  shown = view;
  document.title = `${view.title} · histonote`;
  fill(main, view.element).ariaBusy = false;
  bind(view.keys);
  view.open?.();
}

async function build(path, query) {
  await saved();
  const session = await get("session");
  const name = session.run ? path : "notes";
  showBar(session, name, visit);
  return VIEWS[name](session, query);
}

function failure(error) {
  const element = empty("This cannot be shown", error.message, button("Try again", null, visit));
  return { title: "Error", element, keys: [] };
}

// The cookie now carries the token, which need not stay in the address bar.
history.replaceState(null, "", document.baseURI + location.hash);
addEventListener("hashchange", visit);
addEventListener("unhandledrejection", ({ reason }) => notify(reason.message, { failure: true }));
visit();
