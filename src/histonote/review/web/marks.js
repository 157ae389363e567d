// What the views of the tissue share: storing marks, and showing tiles and measurements.

import { address, editsOf, get, latestOnly, post } from "./api.js";
import { button, dialog, fill, h, notify } from "./dom.js";
import { author } from "./shell.js";
import { STATES, area, counted, percent, title } from "./words.js";

export const swatch = (colour) => h("span.swatch", { style: { background: colour } });

export const patch = ({ slide, x, y, width, height }) =>
  h("img", {
    src: address("api/slide/patch", { slide, x, y, width, height, size: 192 }),
    alt: "",
    loading: "lazy",
    onerror: ({ target }) => target.replaceWith(h("span.no-picture", "No picture")),
  });

export const centre = ({ slide, x, y, width, height }) => ({
  slide,
  points: [[x + width / 2, y + height / 2]],
});

/** The edits of marks and classes, stored in the order made. `update` receives each new state. */
export function markEdits(session, current, update) {
  const reload = async () => update(await get("regions"));
  const enqueue = editsOf("marks", reload);
  const send = (route, body) =>
    post(`regions/${route}`, {}, { author: author(session), ...body }).then(update);
  return {
    /** `nameOf()` gives null to erase, and undefined if there is no class. */
    mark: (nameOf, strokes) =>
      enqueue(async () =>
        nameOf() === undefined
          ? notify("Add a class first.")
          : send("mark", { name: nameOf(), strokes }),
      ),
    name: (old, ...names) => enqueue(() => send("classes", { old, new: names })),
    undo: () =>
      enqueue(async () => {
        const { last, revision } = current();
        if (!last) return notify("There is nothing to undo.");
        await send("undo", { revision });
        notify(`Undone: the last edit, by ${last.author}.`);
      }),
    import: (files) =>
      enqueue(async () => {
        const results = [];
        for (const file of files) results.push(await importFile(session, file));
        await reload();
        const imported = results.reduce((sum, each) => sum + each.imported, 0);
        const problems = results.flatMap((each) => each.problems);
        const summary = `Imported ${counted(imported, "annotation")}.`;
        if (!problems.length) return notify(summary);
        const list = h(
          "ul",
          problems.map((text) => h("li.caveat", text)),
        );
        dialog("Some annotations were left out", h("p", summary), list);
      }),
  };
}

async function importFile(session, file) {
  try {
    if (/\.(zip|gz)$/i.test(file.name)) throw new Error("is an archive; unpack it first.");
    const body = { author: author(session), file: file.name, geojson: await file.text() };
    return await post("regions/import", {}, body);
  } catch ({ message }) {
    return {
      imported: 0,
      problems: [message.startsWith(file.name) ? message : `${file.name}: ${message}`],
    };
  }
}

export const className = (name) => (name === "unknown" ? "Unknown" : name);

export const legendOf = (state) => [...state.classes, state.unknown];

export function stackedBar(state, { percent: shares, mm2 }) {
  const parts = legendOf(state).filter(({ name }) => shareOf(shares, name) > 0);
  const words = ({ name }) =>
    `${className(name)} ${percent(shares[name])}${mm2 ? `, ${area(mm2[name])}` : ""}`;
  return h(
    ".stacked",
    { role: "img", "aria-label": parts.map(words).join("; ") },
    parts.map((part) =>
      h("span", {
        title: words(part),
        style: { background: part.colour, flexGrow: shares[part.name] },
      }),
    ),
  );
}

/** Users name the classes, so one may be called "constructor". */
export const shareOf = (shares, name) => (Object.hasOwn(shares ?? {}, name) ? shares[name] : null);

/** A note that `refresh` fills with the accuracy on slides that were left out. */
export function accuracyNote() {
  const [element, load] = [h("p.footnote"), latestOnly(() => get("regions/accuracy"))];
  async function refresh() {
    const { balanced = null, tested, untested = [], text = "" } = (await load()) ?? {};
    const short = `On slides that were left out of learning, ${percent(100 * balanced)} of ${counted(tested ?? 0, "marked tile")} were right, as a mean over the classes.`;
    const others = untested.length
      ? ` Not tested, as marked for one patient only: ${untested.join(", ")}.`
      : "";
    fill(element, balanced === null ? text : short + others).title = text;
  }
  return { element, refresh };
}

/** Asks before a slide's measurement becomes its labels. */
export function acceptButton(
  session,
  slide,
  measured,
  marksRevision,
  done,
  text = "Accept as labels",
) {
  if (measured.accepted) return h("span.group.reviewed", "Accepted");
  const enqueue = editsOf(slide, done);
  function ask() {
    const { labels, percent: shares } = measured.patterns;
    const row = ([name, value]) =>
      h("tr", h("th", title(name)), h("td.number", percent(shares[name])), h("td", STATES[value]));
    const accept = () => {
      const seen = { revision: measured.case_revision, marks_revision: marksRevision };
      box.close();
      enqueue(() =>
        post("regions/accept", { slide }, { author: author(session), ...seen }).then(done),
      );
    };
    const box = dialog(
      `Accept the patterns of ${slide}?`,
      h("table.figures", h("tbody", Object.entries(labels).map(row))),
      h(
        "p.faint",
        "These become your corrections of this slide, with the tumour type that they imply, and the " +
          "next run trains on them. A pattern " +
          "under 5% of the tumour is absent. One that you have not taught stays as it is.",
      ),
      button("Accept", null, accept, { class: "primary" }),
    );
    box.querySelector(".primary").focus();
  }
  return button(text, null, ask);
}
