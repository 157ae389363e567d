// One note, whose headings can be added, removed and changed. Its text cannot.

import { editsOf, get, post } from "./api.js";
import { button, fill, h, notify } from "./dom.js";
import { author } from "./shell.js";
import { MarkedText, contents, placeCursor, scrollTo, selectedSpan } from "./text.js";
import { counted, when } from "./words.js";

const NOT_AT_EDGE = /[\s:*#_]/u; // a heading has no colon or markup
const overlap = (a, b) => a.start < b.end && b.start < a.end;

export function editor(session, first, onchange) {
  const note = first.id,
    text = new MarkedText(first.text);
  const [tools, outline] = [h("header"), h("aside")];
  // Editable, so that a keyboard can place a cursor and select. Every input is refused.
  const page = h(".text", {
    contenteditable: "true",
    spellcheck: "false",
    role: "textbox",
    "aria-readonly": true,
    "aria-label": "Note",
    onbeforeinput: (event) => event.preventDefault(),
    oninput: () => draw(),
    onmouseup: chooseAtCursor,
    onkeyup: chooseAtCursor,
  });
  const marks = new Map();
  const enqueue = editsOf(note, async () => update(await get("note", { note })));
  let now = first,
    chosen = null;

  function update(answer) {
    now = answer;
    chosen = chosen && now.headings.find((each) => overlap(each, chosen));
    draw();
    onchange(note, Boolean(now.last));
  }

  function draw() {
    const [cursor, scrolled] = [
      document.activeElement === page && selectedSpan(page),
      page.scrollTop,
    ];
    marks.clear();
    fill(
      page,
      text.pieces(now.headings, (words, [heading]) =>
        marks.set(heading, h(`mark.level-${heading.level}`, words)).get(heading),
      ),
    );
    if (cursor) placeCursor(page, cursor.end);
    page.scrollTop = scrolled;
    const keepSelection = { onmousedown: (event) => event.preventDefault() };
    fill(
      tools,
      h(
        ".identity",
        h("h1", { title: note }, note),
        h(
          "span.faint.saved",
          now.last
            ? `Checked and saved: ${now.last.author}, ${when(now.last.time)}`
            : "Not checked, so not exported",
        ),
      ),
      button([h("span.swatch.level-1"), "Title"], "1", () => mark(1), keepSelection),
      button([h("span.swatch.level-2"), "Subtitle"], "2", () => mark(2), keepSelection),
      button("Remove", "Del", remove, keepSelection),
      button("Undo", "Z", undo, { disabled: !now.last }),
      button("Confirm", "C", confirm, { class: "primary" }),
    );
    choose(chosen);
  }

  function choose(heading) {
    chosen = heading;
    for (const [each, node] of marks) node.classList.toggle("current", each === chosen);
    fill(
      outline,
      h("h2", counted(now.headings.length, "heading")),
      contents(text, now.headings, visit, chosen),
      h(
        "p.footnote",
        "Select words and press 1 or 2 to add a heading, or to change where one starts and ends.",
      ),
    );
    outline.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    if (chosen) scrollTo(page, marks.get(chosen));
  }

  function visit(heading) {
    getSelection().removeAllRanges();
    page.blur();
    choose(heading);
  }

  function chooseAtCursor({ key = "Arrow" }) {
    const span = selectedSpan(page);
    if (span && key.startsWith("Arrow"))
      choose(now.headings.find(({ start, end }) => start <= span.start && span.end <= end));
  }

  /** The selected words if there are any, and otherwise the chosen heading. */
  function target() {
    let { start, end } = selectedSpan(page) ?? {};
    while (start < end && NOT_AT_EDGE.test(text.characters[start])) start += 1;
    while (start < end && NOT_AT_EDGE.test(text.characters[end - 1])) end -= 1;
    return start < end ? { start, end } : chosen;
  }

  const signed = () => ({ author: author(session), revision: now.revision, key: first.key });
  const save = (plan) =>
    enqueue(async () =>
      update(await post("note/correct", { note }, { ...signed(), headings: plan(now.headings) })),
    );
  const without = (headings, span) => headings.filter((each) => !overlap(each, span));

  function mark(level) {
    const span = target();
    if (!span) return notify("Select the heading's words first.");
    chosen = span;
    save((headings) => [
      ...without(headings, span),
      { start: span.start, end: span.end, level: Number(level) },
    ]);
  }

  function remove() {
    const span = target();
    if (!span || !now.headings.some((each) => overlap(each, span)))
      return notify("Choose a heading first.");
    chosen = now.headings.find(({ start }) => start >= span.end);
    save((headings) => without(headings, span));
  }

  const confirm = () => save((headings) => headings);
  const undo = () =>
    enqueue(async () =>
      now.last
        ? update(await post("note/undo", { note }, signed()))
        : notify("This note has nothing to undo."),
    );
  const step = (by) =>
    visit(
      now.headings.at(
        chosen ? (now.headings.indexOf(chosen) + by) % now.headings.length : Math.min(0, by),
      ),
    );

  function focus() {
    page.focus({ preventScroll: true });
    if (chosen) getSelection().collapse(marks.get(chosen), 0);
  }

  draw();
  return {
    element: [tools, page, outline],
    mark,
    remove,
    confirm,
    undo,
    focus,
    next: () => step(1),
    previous: () => step(-1),
  };
}
