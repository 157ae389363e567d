// The headings tool: a list of notes beside the one that is being checked.

import { address, get, latestOnly, post, saved } from "./api.js";
import { button, dialog, empty, fill, h, notify, pager, searchBox, select } from "./dom.js";
import { dropKeys, holdKeysFor } from "./keys.js";
import { editor } from "./editor.js";

const FILTERS = [
  ["", "All notes"],
  ["unchecked", "Not checked"],
  ["checked", "Checked"],
];

export async function notesView(session, { note: first, ...query }) {
  let selection = query,
    found = await get("notes", selection),
    current = null,
    open = null;
  const [list, footer, desk] = [h(".note-list"), h("footer"), h(".editor")];
  const [loadList, loadNote] = [
    latestOnly(() => holdKeysFor(get("notes", selection))),
    latestOnly((note) => holdKeysFor(saved().then(() => get("note", { note })))),
  ];
  const search = searchBox("Search ids", selection.search, (search) => change({ search }));
  const remember = () =>
    history.replaceState(null, "", address("#/notes", { ...selection, note: current ?? "" }));

  async function change(changes) {
    selection = { ...selection, page: "", ...changes };
    found = await loadList();
    remember();
    drawList();
  }

  function drawList() {
    const item = ({ id, checked }) =>
      button(
        [h("span", id), checked && h("span.source", { role: "img", "aria-label": "checked" }, "✓")],
        null,
        () => show(id),
        { "aria-current": id === current, title: id },
      );
    fill(
      list,
      found.rows.length
        ? found.rows.map(item)
        : h("p.faint", found.notes ? "No note matches." : "No notes yet."),
    );
    fill(
      footer,
      h(
        "span.faint",
        `${found.checked.toLocaleString()} of ${found.notes.toLocaleString()} checked`,
      ),
      pager(found, (page) => change({ page })),
    );
    list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  async function show(id) {
    [current, open] = [id, null];
    remember();
    drawList();
    desk.inert = true; // what is still shown is the last note
    try {
      open = editor(session, await loadNote(id), markChecked);
      fill(desk, open.element);
    } catch (error) {
      fill(desk, empty("This note cannot be shown", error.message));
    }
    desk.inert = false;
  }

  /** The note keeps its place in a filtered list, so that "next" still starts from it. */
  function markChecked(id, checked) {
    const row = found.rows.find((each) => each.id === id);
    if (!row || row.checked === checked) return;
    row.checked = checked;
    found.checked += checked ? 1 : -1;
    drawList();
  }

  async function go(step) {
    const at = found.rows.findIndex(({ id }) => id === current) + step;
    if (found.rows[at]) return show(found.rows[at].id);
    const passed = new Set(found.rows.map(({ id }) => id));
    // This page comes first: as notes are checked they leave a filtered list, and others move up.
    for (const page of [found.page, Math.max(0, found.page + step)]) {
      await change({ page });
      const fresh = found.rows.filter(({ id }) => !passed.has(id));
      if (fresh.length) return show(fresh.at(step > 0 ? 0 : -1).id);
    }
    dropKeys();
    return notify(`This is the ${step > 0 ? "last" : "first"} note of the list.`);
  }

  const paste = () =>
    askForNote(async (note) => {
      const { id } = await post("notes", {}, note);
      await change({});
      await show(id);
    });

  const start = first ?? found.rows[0]?.id;
  drawList();
  fill(
    desk,
    start === undefined &&
      empty(
        "Check a note's titles and subtitles",
        "Paste a note, or open a corpus with “histonote review --notes INPUT”.",
        button("Paste a note", null, paste, { class: "primary" }),
      ),
  );
  const editing = (keys, does, action, more) => ({
    keys,
    does,
    run: (key) => open?.[action](key),
    ...more,
  });
  return {
    title: "Headings",
    element: h(
      ".notes",
      h(
        "aside",
        button("Paste a note", "V", paste),
        search,
        select("Show", FILTERS, selection.state, (state) => change({ state })),
        list,
        footer,
      ),
      desk,
    ),
    open: () => start !== undefined && show(start),
    keys: [
      editing(
        ["1", "2"],
        "Make the selected text, or the chosen heading, a title or a subtitle",
        "mark",
      ),
      editing(["Backspace", "Delete"], "Remove the heading", "remove"),
      editing(["j", "ArrowDown"], "Next heading", "next", { repeats: true }),
      editing(["k", "ArrowUp"], "Previous heading", "previous", { repeats: true }),
      editing(["Enter"], "Put the cursor in the text, where Shift and the arrows select", "focus"),
      {
        keys: ["Escape"],
        does: "Take the cursor out again",
        run: () => document.activeElement.blur(),
      },
      editing(["c"], "Confirm the headings as they stand", "confirm"),
      editing(["z"], "Undo this note's last edit", "undo"),
      { keys: ["n"], does: "Next note", run: () => go(1) },
      { keys: ["b"], does: "Previous note", run: () => go(-1) },
      { keys: ["v"], does: "Paste a note", run: paste },
      { keys: ["/"], does: "Search", run: () => search.focus() },
    ],
  };
}

function askForNote(add) {
  // Some browsers send text to a server to check its spelling.
  const text = h("textarea", {
    rows: 14,
    required: true,
    spellcheck: "false",
    "aria-label": "The note's text",
  });
  const id = h("input", {
    placeholder: "Id (optional)",
    "aria-label": "Id",
    maxlength: 100,
    spellcheck: "false",
  });
  const problem = h("span.problem", { role: "alert" });
  const onsubmit = (event) => {
    event.preventDefault();
    add({ id: id.value, text: text.value }).then(
      () => box.close(),
      (error) => fill(problem, error.message),
    );
  };
  const box = dialog(
    "Paste a note",
    h("form", { onsubmit }, text, h(".row", id, h("button.primary", "Find headings"), problem)),
  );
  text.focus();
}
