// Shows the view that the address names, such as `#/case?slide=…`, and follows the server's state.

import { get, NoServer, saved } from "./api.js";
import { caseView } from "./case.js";
import { clustersView } from "./clusters.js";
import { button, empty, fill, notify } from "./dom.js";
import { galleryView } from "./gallery.js";
import { bind, navigate, whileNavigating } from "./keys.js";
import { measureView } from "./measure.js";
import { notesView } from "./notes.js";
import { noteList } from "./queue.js";
import { otherTabs, showBar, showProgress } from "./shell.js";
import { tissueView } from "./tissue.js";
import { useTitles } from "./words.js";
import { worklistView } from "./worklist.js";

// Each resolves to {title, element, keys}. It may add `open`, `close`, and `refresh`, which is
// called when the marks or the folder's files have changed.
const VIEWS = {
  slides: galleryView,
  tissue: tissueView,
  clusters: clustersView,
  measure: measureView,
  labels: worklistView,
  case: caseView,
  notes: notesView,
};
const POLL_MS = 1000;
const main = document.getElementById("view");
let shown = null;
let visits = 0;
let blind = null; // the mode in which the view was built
let state = null;

async function visit() {
  const number = ++visits;
  const [, path = "", search] = location.hash.match(/^#\/(\w*)(?:\?(.*))?$/) ?? [];
  const arrive = whileNavigating();
  main.ariaBusy = true;
  const view = await build(path, Object.fromEntries(new URLSearchParams(search))).catch(failure);
  if (number !== visits) return;
  shown?.close?.();
  shown = view;
  document.title = `${view.title} · histonote`;
  fill(main, view.element).ariaBusy = false;
  bind(view.keys);
  view.open?.();
  arrive();
}

async function build(path, query) {
  await saved();
  const session = await get("session");
  const { run } = session;
  const start = run?.is_run || run?.predicted ? "labels" : "slides";
  const name = !run ? "notes" : Object.hasOwn(VIEWS, path) ? path : start;
  blind = Boolean(run?.blind);
  useTitles(run?.titles ?? {});
  showBar(session, name, visit);
  if (state) showProgress(state);
  noteList(name, query);
  return VIEWS[name](session, query);
}

function failure(error) {
  const element = empty("This cannot be shown", error.message, button("Try again", null, visit));
  return { title: "Error", element, keys: [] };
}

async function follow() {
  const [before, asked] = [state, visits];
  const now = await get("state").catch(() => null); // the next action says if the server is gone
  if (!now || asked !== visits || main.ariaBusy === "true") return;
  showProgress((state = now));
  if (now.problem && now.problem !== before?.problem) notify(now.problem, { failure: true });
  if (blind !== null && now.blind !== blind) visit();
  else if (now.marks !== before?.marks || now.files !== before?.files) shown?.refresh?.(now);
}

// The cookie now carries the token, which need not stay in the address bar.
history.replaceState(null, "", document.baseURI + location.hash);
addEventListener("hashchange", visit);
addEventListener("click", (event) => {
  const link = event.target.closest?.("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(link.getAttribute("href"));
});
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof NoServer) event.preventDefault();
  notify(event.reason.message, { failure: true });
});
otherTabs.onmessage = follow;
await visit();
for (;;) {
  await follow();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
