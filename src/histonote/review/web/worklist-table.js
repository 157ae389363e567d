// One page of the worklist.

import { button, h } from "./dom.js";
import { caseAddress } from "./queue.js";
import { PREDOMINANT, verdict } from "./words.js";

export function table(rows, selection, run, change) {
  const sorting = (text, sort) => {
    const active = (selection.sort ?? "") === sort;
    const direction = active ? (selection.reverse ? "descending" : "ascending") : null;
    const onclick = () => change({ sort, reverse: active && !selection.reverse ? "1" : "" });
    return h("th", { "aria-sort": direction }, button(text, null, onclick));
  };
  const scored = selection.sort?.startsWith("score:");
  const columns = [
    [
      sorting("Slide", "slide_id"),
      (row) =>
        h("a", { href: caseAddress(row.slide_id, selection), title: row.slide_id }, row.slide_id),
    ],
    [sorting("Priority", ""), verdict],
    [
      h("th", run.source),
      (row) => present(row.reported, run.labels, row.report_id ? "no label found" : "no report"),
    ],
    rows.some((row) => row.calls) && [
      h("th", "Model"),
      (row) => row.calls && calls(row.calls, run.labels),
    ],
    scored && [
      sorting(selection.sort.slice("score:".length), selection.sort),
      (row) => row.score?.toFixed(3),
    ],
    rows.some((row) => row.corrected) && [
      h("th", "After review"),
      (row) => row.corrected && present(row.labels, run.labels, "unknown"),
    ],
    [sorting("Patient", "patient_id"), (row) => h("span.faint.brief", row.patient_id)],
    rows.some((row) => row.site) && [
      sorting("Site", "site"),
      (row) => h("span.faint.brief", { title: row.site }, row.site),
    ],
  ].filter(Boolean);
  const open = (event) =>
    event.target.closest("a") ||
    getSelection().toString() ||
    event.currentTarget.querySelector("a").click();
  const line = (row) =>
    h(
      "tr",
      { onclick: open },
      columns.map(([, cell]) => h("td", cell(row))),
    );
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        columns.map(([head]) => head),
      ),
    ),
    h("tbody", rows.map(line)),
  );
}

/** Labels at the top of the scheme as tags, and those below them as a quiet list. */
function summary(labels, parents, tag, word) {
  const children = Object.keys(labels).filter((name) => parents[name]);
  const tags = Object.keys(labels)
    .filter((name) => !parents[name])
    .map((name) => h("span.tag", tag(name)));
  return h(
    "span.brief",
    { title: children.join(", ") },
    tags,
    h(
      "span.why",
      children.map((name, at) => [at > 0 && ", ", word(name)]),
    ),
  );
}

function present(labels, parents, ifUnknown) {
  if (!Object.keys(labels ?? {}).length)
    return h("span.faint", labels ? "none present" : ifUnknown);
  const word = (name) =>
    labels[name] === PREDOMINANT ? h("b", { title: "predominant" }, name) : name;
  return summary(labels, parents, word, word);
}

function calls(scores, parents) {
  if (!Object.keys(scores).length) return h("span.faint", "none called");
  return summary(
    scores,
    parents,
    (name) => [name, h("span.number", scores[name].toFixed(2))],
    (name) => name,
  );
}
