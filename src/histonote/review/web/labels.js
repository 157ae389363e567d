// A case's labels: what the report and the model say, and the keys that correct them.

import { editsOf, get, post } from "./api.js";
import { button, dialog, fill, h, notify } from "./dom.js";
import { author } from "./shell.js";
import { ABSENT, PREDOMINANT, PRESENT, STATES, UNKNOWN, state, when } from "./words.js";

const SETTERS = [["p", "Present", PRESENT], ["d", "Predominant", PREDOMINANT], ["a", "Absent", ABSENT], ["u", "Unknown", UNKNOWN]];

/** `chosen()` is the label that keys act on; `onchange` receives the case after each edit. */
export function labelsPane(session, first, { chosen, choose, onchange }) {
  const parents = session.run.labels, names = Object.keys(parents), slide = first.slide_id;
  const element = h("section.labels", { "aria-label": "Labels" });
  const enqueue = editsOf(slide, async () => update(await get("case", { slide })));
  let now = first;

  function update(answer) {
    now = answer;
    draw();
    onchange(now);
  }

  const signed = () => ({ author: author(session), revision: now.revision });

  /** `plan` runs in its turn, when the labels are as the edits before it left them. */
  const correct = (plan, ifNothing) => enqueue(async () => {
    const [before, changes] = [now, Object.fromEntries(plan(now.labels))];
    if (!Object.keys(changes).length) return notify(ifNothing);
    update(await post("case/correct", { slide }, { ...signed(), changes }));
    const followed = now.labels.filter(({ name, value }, at) => !(name in changes) && value !== before.labels[at].value);
    if (followed.length) notify(`Also changed, to fit: ${describe(followed.map(({ name, value }) => [name, value]))}.`);
  });

  const set = (value, name = chosen()) => correct(() => [[name, value]]);
  const withdraw = (name = chosen()) => correct(
    (labels) => labels.filter((each) => each.name === name && each.corrected).map(() => [name, null]),
    `${name} has no correction to withdraw.`);
  const confirm = () => correct(
    (labels) => labels.filter(({ value }) => value !== UNKNOWN).map(({ name, value }) => [name, value]),
    "No label is known, so there is nothing to confirm.");
  const restAbsent = () => correct((labels) => {
    const present = labels.filter(({ value }) => value >= PRESENT).map(({ name }) => name);
    const open = labels.filter(({ name, value }) => value === UNKNOWN && present.includes(parents[name]));
    return open.map(({ name }) => [name, ABSENT]);
  }, "No label is unknown under one that is present.");
  const undo = () => enqueue(async () => {
    const last = lastEdit(now);
    if (!last) return notify("This case has nothing to undo.");
    update(await post("case/undo", { slide }, signed()));
    notify(`Undone: ${describe(Object.entries(last.changes))}.`);
  });

  function draw() {
    const current = now.labels.find(({ name }) => name === chosen());
    const focused = [...element.querySelectorAll("button")].indexOf(document.activeElement);
    fill(element,
      h("table",
        h("thead", h("tr", h("th", "Label"), now.predicted && h("th", "Model"), h("th", "Report"), h("th", "Now"))),
        h("tbody", now.labels.map((label, at) => row(label, at, parents[label.name], now, label === current, choose)))),
      h(".setters", { role: "group", "aria-label": `Set ${current.name}` }, SETTERS.map(([key, text, value]) =>
        button(text, key.toUpperCase(), () => set(value), { "aria-pressed": current.corrected && current.value === value }))),
      h(".actions",
        button("Confirm all", "C", confirm, { title: "The known labels are right as they stand" }),
        button("Rest absent", "X", restAbsent, { title: "Every unknown label under a present one is absent" }),
        button("Undo", "Z", undo, { disabled: !lastEdit(now) })),
      footnotes(now, session.run, parents));
    element.querySelectorAll("button")[focused]?.focus();
  }

  const step = (by) => choose(names.at((names.indexOf(chosen()) + by) % names.length));
  const digits = names.slice(0, 9).map((_, at) => String(at + 1));
  const keys = [
    { keys: digits, as: [`1–${digits.length}`], does: "Choose a label, its heatmap and its evidence", run: (key) => choose(names[key - 1]) },
    { keys: ["ArrowDown", "j"], does: "Next label", run: () => step(1), repeats: true },
    { keys: ["ArrowUp", "k"], does: "Previous label", run: () => step(-1), repeats: true },
    ...SETTERS.map(([key, , value]) => ({ keys: [key], does: `Set it to ${STATES[value]}`, run: () => set(value) })),
    { keys: ["Backspace", "Delete"], does: "Withdraw its correction", run: () => withdraw() },
    { keys: ["c"], does: "Confirm all known labels", run: confirm },
    { keys: ["x"], does: "Set the unknown labels under a present one to absent", run: restAbsent },
    { keys: ["z"], does: "Undo this case's last edit", run: undo },
  ];
  return { element, draw, keys };
}

const lastEdit = ({ history }) => history.findLast(({ undone }) => !undone);

/** Such as "lusc present; luad, solid absent". */
function describe(changes) {
  const byState = Map.groupBy(changes, ([, value]) => STATES[value] ?? "withdrawn");
  return [...byState].map(([word, pairs]) => `${pairs.map(([name]) => name).join(", ")} ${word}`).join("; ");
}

function row(label, at, parent, now, chosen, choose) {
  const disputed = now.group === "disagree" && now.about.includes(label.name);
  const [source, mark] = label.corrected ? ["set by a person", "✓"] : label.follows ? ["follows from a correction", "↳"] : [];
  return h("tr", { class: parent && "child", "aria-current": chosen, "data-label": label.name, onclick: () => choose(label.name) },
    h("th", { scope: "row" }, at < 9 && h("kbd", { "aria-hidden": true }, String(at + 1)), h("span.name", label.name)),
    now.predicted && h("td", label.model && gauge(label.model, parent),
      disputed && h("span.dispute", { title: "The model disagrees with the report" }, "≠")),
    h("td.reported", state(label.reported)),
    h("td.now", state(label.value), source && h("span.source", { title: source, role: "img", "aria-label": source }, mark)));
}

function gauge({ score, probability, conditional, threshold, call, predominant, ranks_only: ranksOnly }, parent) {
  const title = [
    call ? (predominant ? "called predominant" : "called present") : "not called",
    conditional && `${score.toFixed(3)} given ${parent}, ${probability.toFixed(3)} overall`,
    threshold !== null && `threshold ${threshold.toFixed(2)}`,
    ranksOnly && "only ranks slides, and is no probability",
  ].filter(Boolean).join("; ");
  return h("span.gauge", { class: call ? "called" : null, title },
    h("span.track", h("span.level", { style: { width: `${score * 100}%` } }),
      threshold !== null && h("span.threshold", { style: { left: `${threshold * 100}%` } })),
    h("span.number", score.toFixed(2), ranksOnly && "*"));
}

function footnotes(now, run, parents) {
  const answers = now.labels.filter(({ model }) => model);
  const given = new Set(answers.filter(({ model }) => model.conditional).map(({ name }) => parents[name]));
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
    run.blind && !now.counts_as_blind && h("p.caveat", "The model's answer for this case has already been shown, so its corrections will not count as blind."),
    h("p.footnote", notes.filter(Boolean).join(" ")),
    h("p.footnote.saved",
      h("span", last ? `Saved${last.blind ? ", blind" : ""}: ${last.author}, ${when(last.time)}` : "Not reviewed. Each change is saved at once."),
      now.history.length > 0 && button("History", null, () => showHistory(now))),
  ];
}

function showHistory({ history }) {
  const item = (edit) => h("li", h(edit.undone ? "s" : "span", describe(Object.entries(edit.changes))),
    h("p.faint", [edit.author, when(edit.time), edit.blind && "blind", edit.undone && "undone"].filter(Boolean).join(" · ")));
  dialog("History of this case", h("ul.history", history.toReversed().map(item)));
}
