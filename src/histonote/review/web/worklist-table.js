// One page of the worklist.

import { button, h } from "./dom.js";
import { caseAddress } from "./queue.js";
import { PREDOMINANT, flagWords, title, verdict } from "./words.js";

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
    selection.group === "next"
      ? [h("th", "Why"), (row) => reason(row.suggested, run)]
      : [sorting("Priority", ""), (row) => verdict({ ...row, flags: [] })],
    run.target && [
      h("th", "In the table"),
      (row) =>
        Object.entries(row.outcome.given)
          .map((pair) => pair.join(" "))
          .join(", "),
    ],
    run.target &&
      rows.some((row) => row.outcome.scores) && [
        h("th", `Model (${run.target.score})`),
        (row) => [flag(row), predicted(row.outcome)],
      ],
    rows.some((row) => row.reported || row.report_id) && [
      h("th", run.source),
      (row) => present(row.reported, run.labels, row.report_id ? "no label found" : "no report"),
    ],
    rows.some((row) => row.calls) && [
      h("th", "Model"),
      (row) => row.calls && [flag(row), calls(row.calls, run.labels)],
    ],
    scored && [
      sorting(title(selection.sort.slice("score:".length)), selection.sort),
      (row) => row.score?.toFixed(3),
    ],
    rows.some((row) => row.corrected) && [
      h("th", "After review"),
      (row) => row.corrected && present(row.labels, run.labels, "unknown"),
    ],
    rows.some((row) => row.patient_id) && [
      sorting("Patient", "patient_id"),
      (row) => h("span.faint.brief", row.patient_id),
    ],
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
    "span.summary",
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
    labels[name] === PREDOMINANT ? h("b", { title: "predominant" }, title(name)) : title(name);
  return summary(labels, parents, word, word);
}

function reason({ label, score }, run) {
  if (run.ranks_only.includes(label))
    return `${title(label)} is not stated. The model needs more slides on which it is ruled in or out.`;
  const source = run.labels[label] ? "is not stated" : "is unknown";
  const doubt = Math.abs(score - 0.5) < 0.25 ? "cannot tell" : "has only its guess";
  return `${title(label)} ${source}, and the model ${doubt} (probability ${score.toFixed(2)}).`;
}

const flag = ({ flags }) => flags.length > 0 && h("div.flag", `⚠ ${flagWords(flags)}`);

function predicted({ scores, call }) {
  const best = Math.max(...Object.values(scores ?? {}));
  return scores && h("span.tag", call, h("span.number", best.toFixed(2)));
}

function calls(scores, parents) {
  if (!Object.keys(scores).length) return h("span.faint", "none called");
  return summary(
    scores,
    parents,
    (name) => [
      title(name),
      h("span.number", { title: "The model's probability" }, scores[name].toFixed(2)),
    ],
    title,
  );
}
