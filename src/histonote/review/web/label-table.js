// How a case's labels are shown: what the model, the report and people say of each.

import { button, dialog, h } from "./dom.js";
import { STATES, flagWords, state, title, when } from "./words.js";

export const lastEdit = ({ history }) => history.findLast(({ undone }) => !undone);

/** Such as "Benign present; Adenocarcinoma, Solid absent". */
export function describe(changes) {
  const byState = Map.groupBy(changes, ([, value]) => STATES[value] ?? "withdrawn");
  return [...byState]
    .map(([word, pairs]) => `${pairs.map(([name]) => title(name)).join(", ")} ${word}`)
    .join("; ");
}

const hasScores = (now) => now.labels.some(({ model }) => model);

/** The labels' names, each followed by its children. */
export const inTreeOrder = (parents, parent = null) =>
  Object.keys(parents)
    .filter((name) => parents[name] === parent)
    .flatMap((name) => [name, ...inTreeOrder(parents, name)]);

/** What must be seen before any score or label, and the prediction of an outcome. */
export function warnings({ group, flags, outcome }, { target }) {
  const figures = (title, pairs) =>
    pairs.length > 0 &&
    h("div", h("dt", title), h("dd", pairs.map((pair) => pair.join(" ")).join(", ")));
  const scores = Object.entries(outcome?.scores ?? {}).map(([name, score]) => [
    name,
    score.toFixed(2),
  ]);
  return [
    group === "amended" &&
      h(
        "p.caveat",
        "The report has changed since this case was reviewed, and now says otherwise. The earlier review (see History) is set aside. Please review it again.",
      ),
    flags.length > 0 && h("p.caveat", `Do not rely on the model here: ${flagWords(flags)}.`),
    outcome &&
      h(
        "dl.outcome",
        figures("In the table", Object.entries(outcome.given)),
        figures(target.score, scores),
        figures("Call", outcome.call ? [[outcome.call]] : []),
      ),
  ];
}

export function labelTable(now, { labels: parents, source }, chosen, choose) {
  const titles = ["Label", hasScores(now) && "Model", source, "Now"].filter(Boolean);
  const rows = inTreeOrder(parents).map((name) => {
    const at = now.labels.findIndex((label) => label.name === name);
    return row(now.labels[at], at, parents[name], now, name === chosen, choose);
  });
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        titles.map((text) => h("th", text)),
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
      h("span.name", title(label.name)),
    ),
    hasScores(now) &&
      h(
        "td",
        label.model && gauge(label, parent),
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

/** A score in plain words. */
function explained({ name, model }, parent) {
  const { score, probability, conditional, threshold, call, predominant } = model;
  if (model.ranks_only)
    return `${title(name)}: ${score.toFixed(2)} only ranks this slide among others. It is neither a probability nor a finding.`;
  const chance = conditional
    ? `probability ${score.toFixed(2)} if this is ${title(parent).toLowerCase()}, and ${probability.toFixed(2)} overall`
    : `probability ${score.toFixed(2)}`;
  const verdict = call ? `calls it ${predominant ? "predominant" : "present"}` : "does not call it";
  const limit = threshold === null ? "" : ` (its threshold is ${threshold.toFixed(2)})`;
  return `${title(name)}: ${chance}. The model ${verdict}${limit}.`;
}

function gauge(label, parent) {
  const { score, threshold, call, ranks_only: ranksOnly } = label.model;
  return h(
    "span.gauge",
    { class: call && !ranksOnly ? "called" : null, title: explained(label, parent) },
    h(
      "span.track",
      h("span.level", { style: { width: `${score * 100}%` } }),
      threshold !== null &&
        !ranksOnly &&
        h("span.threshold", { style: { left: `${threshold * 100}%` } }),
    ),
    h("span.number", score.toFixed(2), ranksOnly && h("small", " rank")),
  );
}

export function footnotes(now, run, chosen) {
  const last = lastEdit(now);
  const notes = [
    chosen.model && explained(chosen, run.labels[chosen.name]),
    now.out_of_fold && `${chosen.model ? "It" : "The model"} was not trained on this slide.`,
    chosen.follows && "↳ follows from a correction.",
    now.counts_as_blind && "Blind: the model's answer is withheld.",
    run.predicted && !run.blind && !now.predicted && "The model has no answer for this slide.",
  ];
  return [
    run.blind &&
      !now.counts_as_blind &&
      h(
        "p.caveat",
        "The model's answer for this case has already been shown, so its corrections will not count as blind.",
      ),
    h("p.footnote.explained", notes.filter(Boolean).join(" ")),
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
