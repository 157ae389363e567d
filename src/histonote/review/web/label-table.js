// How a case's labels are shown: what the model, the report and people say of each.

import { button, dialog, h } from "./dom.js";
import { STATES, state, when } from "./words.js";

export const lastEdit = ({ history }) => history.findLast(({ undone }) => !undone);

/** Such as "lusc present; luad, solid absent". */
export function describe(changes) {
  const byState = Map.groupBy(changes, ([, value]) => STATES[value] ?? "withdrawn");
  return [...byState]
    .map(([word, pairs]) => `${pairs.map(([name]) => name).join(", ")} ${word}`)
    .join("; ");
}

export function labelTable(now, { labels: parents, source }, chosen, choose) {
  const titles = ["Label", now.predicted && "Model", source, "Now"].filter(Boolean);
  const rows = now.labels.map((label, at) =>
    row(label, at, parents[label.name], now, label.name === chosen, choose),
  );
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        titles.map((title) => h("th", title)),
      ),
    ),
    h("tbody", rows),
  );
}

function row(label, at, parent, now, chosen, choose) {
  const disputed = now.group === "disagree" && now.about.includes(label.name);
  const [source, mark] = label.corrected
    ? ["set by a person", "✓"]
    : label.follows
      ? ["follows from a correction", "↳"]
      : [];
  return h(
    "tr",
    {
      class: parent && "child",
      "aria-current": chosen,
      "data-label": label.name,
      onclick: () => choose(label.name),
    },
    h(
      "th",
      { scope: "row" },
      at < 9 && h("kbd", { "aria-hidden": true }, String(at + 1)),
      h("span.name", label.name),
    ),
    now.predicted &&
      h(
        "td",
        label.model && gauge(label.model, parent),
        disputed && h("span.dispute", { title: "The model disagrees with the report" }, "≠"),
      ),
    h("td.reported", state(label.reported)),
    h(
      "td.now",
      state(label.value),
      source && h("span.source", { title: source, role: "img", "aria-label": source }, mark),
    ),
  );
}

function gauge(
  { score, probability, conditional, threshold, call, predominant, ranks_only: ranksOnly },
  parent,
) {
  const title = [
    call ? (predominant ? "called predominant" : "called present") : "not called",
    conditional && `${score.toFixed(3)} given ${parent}, ${probability.toFixed(3)} overall`,
    threshold !== null && `threshold ${threshold.toFixed(2)}`,
    ranksOnly && "only ranks slides, and is no probability",
  ]
    .filter(Boolean)
    .join("; ");
  return h(
    "span.gauge",
    { class: call ? "called" : null, title },
    h(
      "span.track",
      h("span.level", { style: { width: `${score * 100}%` } }),
      threshold !== null && h("span.threshold", { style: { left: `${threshold * 100}%` } }),
    ),
    h("span.number", score.toFixed(2), ranksOnly && "*"),
  );
}

export function footnotes(now, run, parents) {
  const answers = now.labels.filter(({ model }) => model);
  const given = new Set(
    answers.filter(({ model }) => model.conditional).map(({ name }) => parents[name]),
  );
  const last = lastEdit(now);
  const notes = [
    given.size > 0 && `Indented scores are given ${[...given].join(" or ")}.`,
    answers.some(({ model }) => model.ranks_only) && "* Ranks only.",
    now.out_of_fold && "Scored out of fold.",
    now.labels.some(({ follows }) => follows) && "↳ Implied.",
    now.counts_as_blind && "Blind: the model's answer is withheld.",
    !run.blind && !now.predicted && "The model has no answer for this slide.",
  ];
  return [
    run.blind &&
      !now.counts_as_blind &&
      h(
        "p.caveat",
        "The model's answer for this case has already been shown, so its corrections will not count as blind.",
      ),
    h("p.footnote", notes.filter(Boolean).join(" ")),
    h(
      "p.footnote.saved",
      h(
        "span",
        last
          ? `Saved${last.blind ? ", blind" : ""}: ${last.author}, ${when(last.time)}`
          : "Not reviewed. Each change is saved at once.",
      ),
      now.history.length > 0 && button("History", null, () => showHistory(now)),
    ),
  ];
}

function showHistory({ history }) {
  const item = (edit) =>
    h(
      "li",
      h(edit.undone ? "s" : "span", describe(Object.entries(edit.changes))),
      h(
        "p.faint",
        [edit.author, when(edit.time), edit.blind && "blind", edit.undone && "undone"]
          .filter(Boolean)
          .join(" · "),
      ),
    );
  dialog("History of this case", h("ul.history", history.toReversed().map(item)));
}
