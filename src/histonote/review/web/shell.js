// The bar above every view: where to go, blind mode, exports, and who is reviewing.

import { post } from "./api.js";
import { button, dialog, fill, h } from "./dom.js";
import { showKeys } from "./keys.js";

const NAME = "histonote.reviewer";

export const author = (session) => localStorage.getItem(NAME) || session.user;

/** Tells this server's other tabs to look at its state now. */
export const otherTabs = new BroadcastChannel(document.baseURI);

// Each tab's view, its name, and the view of one slide that belongs to it.
const TABS = [
  ["slides", "Slides", "tissue"],
  ["clusters", "Clusters"],
  ["measure", "Measure"],
  ["labels", "Labels", "case"],
  ["notes", "Headings"],
];
const progress = h("span.progress", { role: "status" });

export function showBar(session, current, refresh) {
  const { run } = session;
  const hasTab = (view) => view === "notes" || (run && (run.has_tiles || view === "labels"));
  const tab = ([view, text, inner]) =>
    hasTab(view) &&
    h(
      "a.tab",
      { href: `#/${view}`, "aria-current": [view, inner].includes(current) ? "page" : null },
      text,
    );
  const name = h("span", author(session));
  document.body.classList.toggle("blind", Boolean(run?.blind));
  fill(
    document.getElementById("bar"),
    h("span.brand", h("img", { src: "web/icon.svg", alt: "" }), "histonote"),
    h("nav", TABS.map(tab)),
    h("span.folder.faint", progress, h("span", `${session.name}/`)),
    (run?.is_run || run?.predicted || run?.blind) && blindSwitch(run, refresh),
    run?.has_report && h("a.button", { href: "report.html", target: "_blank" }, "Run report"),
    button("Export", null, () => showExports(run)),
    button([h("span.faint", "Reviewer"), name], null, () => askName(session, name)),
    button("Keys", "?", showKeys),
  );
}

export function showProgress({ extraction }) {
  const { done, total, part } = extraction ?? {};
  fill(
    progress,
    extraction && [
      `Extracting slide ${Math.min(done + 1, total)} of ${total}`,
      h("progress", { max: total, value: done + part }),
    ],
  );
}

function blindSwitch(run, refresh) {
  const toggle = () =>
    post("blind", {}, { blind: !run.blind }).then(
      () => (otherTabs.postMessage("blind"), refresh()),
    );
  const title = run.always_blind
    ? "The server was started with --blind"
    : "Withhold the model's answer";
  return button("Blind", null, toggle, {
    role: "switch",
    "aria-checked": run.blind,
    disabled: run.always_blind,
    title,
  });
}

function showExports(run) {
  const files = [
    run?.has_tiles && [
      "annotations.zip",
      "The marks on each slide as GeoJSON, for QuPath and “regions train”.",
    ],
    run && ["reviewed-labels.csv", "The labels that people have set, as a cohort table."],
    run && ["blind-labels.csv", "Those of them that were set blind. Score the model on these."],
    run && ["corrections.csv", "Every correction and undo, with who and when."],
    [
      "headings.jsonl",
      "The checked notes and their headings, for “tagger train” and “tagger evaluate”.",
    ],
  ];
  const item = ([name, what]) =>
    h("li", h("a", { href: `export/${name}`, download: name }, name), h("p.faint", what));
  dialog(
    "Export",
    h("ul.exports", files.filter(Boolean).map(item)),
    run?.is_run &&
      h(
        "p",
        "The next “histonote run” needs no export: it reads the corrections from this folder.",
      ),
  );
}

function askName(session, shown) {
  const input = h("input", { value: author(session), maxlength: 100, "aria-label": "Your name" });
  const onsubmit = (event) => {
    event.preventDefault();
    localStorage.setItem(NAME, input.value.trim());
    shown.textContent = author(session);
    box.close();
  };
  const box = dialog(
    "Who is reviewing?",
    h("p.faint", "This name is stored with each of your edits."),
    h("form.row", { onsubmit }, input, h("button.primary", "Save")),
  );
  input.focus();
  input.select();
}
