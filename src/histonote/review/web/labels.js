// The keys and buttons that correct a case's labels.

import { editsOf, get, post } from "./api.js";
import { button, fill, h, notify } from "./dom.js";
import { describe, footnotes, inTreeOrder, labelTable, lastEdit, warnings } from "./label-table.js";
import { author } from "./shell.js";
import { ABSENT, PREDOMINANT, PRESENT, STATES, UNKNOWN, title } from "./words.js";

const SETTERS = [
  ["p", "Present", PRESENT],
  ["d", "Predominant", PREDOMINANT],
  ["a", "Absent", ABSENT],
  ["u", "Unknown", UNKNOWN],
];

const pairs = (labels) => labels.map(({ name, value }) => [name, value]);

/** `chosen()` is the label that keys act on; `onchange` receives the case after each edit. */
export function labelsPane(session, first, { chosen, choose, onchange }) {
  const parents = session.run.labels,
    names = Object.keys(parents),
    slide = first.slide_id;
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
  const correct = (plan, ifNothing) =>
    enqueue(async () => {
      const [before, changes] = [now, Object.fromEntries(plan(now.labels))];
      if (!Object.keys(changes).length) return notify(ifNothing);
      update(await post("case/correct", { slide }, { ...signed(), changes }));
      const followed = pairs(now.labels).filter(
        ([name, value], at) => !(name in changes) && value !== before.labels[at].value,
      );
      if (followed.length) notify(`Also changed, to fit: ${describe(followed)}.`);
    });

  const canBe = (name, value) => value !== PREDOMINANT || session.run.patterns.includes(name);
  const set = (value, name = chosen()) =>
    canBe(name, value)
      ? correct(() => [[name, value]])
      : notify(`${title(name)} is no growth pattern, so it cannot be predominant.`);
  const withdraw = (name = chosen()) =>
    correct(
      (labels) =>
        labels.filter((each) => each.name === name && each.corrected).map(() => [name, null]),
      `${title(name)} has no correction to withdraw.`,
    );
  const confirm = () =>
    correct(
      (labels) => pairs(labels).filter(([, value]) => value !== UNKNOWN),
      "No label is known, so there is nothing to confirm.",
    );
  const restAbsent = () =>
    correct((labels) => {
      const present = labels.filter(({ value }) => value >= PRESENT).map(({ name }) => name);
      const open = labels.filter(
        ({ name, value }) => value === UNKNOWN && present.includes(parents[name]),
      );
      return open.map(({ name }) => [name, ABSENT]);
    }, "No label is unknown under one that is present.");
  const undo = () =>
    enqueue(async () => {
      const last = lastEdit(now);
      if (!last) return notify("This case has nothing to undo.");
      update(await post("case/undo", { slide }, signed()));
      notify(`Undone: ${describe(Object.entries(last.changes))}.`);
    });

  function draw() {
    const current = now.labels.find(({ name }) => name === chosen());
    const focused = [...element.querySelectorAll("button")].indexOf(document.activeElement);
    fill(
      element,
      warnings(now, session.run),
      labelTable(now, session.run, current.name, choose),
      h(
        ".setters",
        { role: "group", "aria-label": `Set ${title(current.name)}` },
        SETTERS.map(([key, text, value]) =>
          button(text, key.toUpperCase(), () => set(value), {
            "aria-pressed": current.corrected && current.value === value,
            disabled: !canBe(current.name, value),
          }),
        ),
      ),
      h(
        ".actions",
        button("Confirm all", "C", confirm, { title: "The known labels are right as they stand" }),
        button("Rest absent", "X", restAbsent, {
          title: "Every unknown label under a present one is absent",
        }),
        button("Undo", "Z", undo, { disabled: !lastEdit(now) }),
      ),
      footnotes(now, session.run, current),
    );
    element.querySelectorAll("button")[focused]?.focus();
  }

  const rows = inTreeOrder(parents);
  const step = (by) => choose(rows.at((rows.indexOf(chosen()) + by) % rows.length));
  const digits = names.slice(0, 9).map((_, at) => String(at + 1));
  const keys = [
    {
      keys: digits,
      as: [`1–${digits.length}`],
      does: "Choose a label, its heatmap and its evidence",
      run: (key) => choose(names[key - 1]),
    },
    { keys: ["ArrowDown", "j"], does: "Next label", run: () => step(1), repeats: true },
    { keys: ["ArrowUp", "k"], does: "Previous label", run: () => step(-1), repeats: true },
    ...SETTERS.map(([key, , value]) => ({
      keys: [key],
      does: `Set it to ${STATES[value]}`,
      run: () => set(value),
    })),
    { keys: ["Backspace", "Delete"], does: "Withdraw its correction", run: () => withdraw() },
    { keys: ["c"], does: "Confirm all known labels", run: confirm },
    { keys: ["x"], does: "Set the unknown labels under a present one to absent", run: restAbsent },
    { keys: ["z"], does: "Undo this case's last edit", run: undo },
  ];
  return { element, draw, keys };
}
