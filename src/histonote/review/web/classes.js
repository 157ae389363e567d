// The panel beside the slide: the classes, their areas on this slide, and the growth patterns.

import { button, dialog, fill, h } from "./dom.js";
import { acceptButton, accuracyNote, shareOf, stackedBar, swatch } from "./marks.js";
import { area, counted, percent, title } from "./words.js";

const OFFERED_UNTIL = 4; // with this many classes, the room is needed for their figures
const USUAL_CLASSES = ["Tumour", "Stroma", "Normal", "Necrosis"];

/** `draw` takes the state of the marks, this slide's overlay, and the chosen class. */
export function classesPane(session, slide, edits, { choose, reload }) {
  const [list, offers, results, actions] = [h("div"), h(".chips"), h(".results"), h(".actions")];
  const input = h("input", {
    type: "text",
    placeholder: "New class",
    "aria-label": "New class",
    maxlength: 100,
    spellcheck: "false",
  });
  const accuracy = accuracyNote();
  const add = (...names) => {
    edits.name(null, ...names);
    choose(names[0]);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) add(input.value.trim());
    input.value = "";
    input.blur();
  };
  const files = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    accept: ".geojson,.json",
    onchange() {
      edits.import([...files.files]);
      files.value = "";
    },
  });

  function row({ name, colour, tiles, slides }, at, overlay, chosen) {
    const [share, mm2] = [overlay?.percent, overlay?.mm2].map((each) => shareOf(each, name));
    const isClass = tiles !== undefined;
    return h(
      "tr",
      {
        "aria-current": name === chosen,
        "data-class": name,
        onclick: () => isClass && choose(name),
      },
      h(
        "th",
        { scope: "row", title: isClass ? name : "Tissue that is unlike every example" },
        h(
          "kbd",
          { "aria-hidden": true, class: isClass && at < 9 ? null : "blank" },
          String(at + 1),
        ),
        swatch(colour),
        h(isClass ? "span.name" : "span.faint", isClass ? name : "Unknown"),
      ),
      h(
        "td.number.faint",
        { title: isClass ? `on ${counted(slides, "slide")}` : null },
        tiles?.toLocaleString(),
      ),
      h("td.number.faint", mm2 !== null && area(mm2).replace(" mm²", "")),
      h("td.number.share", share !== null && percent(share)),
      h(
        "td",
        isClass &&
          button("⋯", null, () => rename(name), { "aria-label": `Rename or remove ${name}` }),
      ),
    );
  }

  function rename(old) {
    const name = h("input", { value: old, maxlength: 100, required: true, "aria-label": "Name" });
    const finish = (...names) => {
      edits.name(old, ...names);
      choose(names[0]);
      box.close();
    };
    const onsubmit = (event) => (event.preventDefault(), finish(name.value.trim()));
    const box = dialog(
      "Class",
      h("p.faint", "Giving it another class's name merges the two. Undo takes back either change."),
      h(
        "form.row",
        { onsubmit },
        name,
        h("button.primary", "Rename"),
        button("Remove, with its marks", null, () => finish()),
      ),
    );
    name.select();
  }

  function suggestions(state) {
    const has = (name) =>
      state.classes.some((each) => each.name.toLowerCase() === name.toLowerCase());
    const { labels, patterns } = session.run;
    const subtypes = Object.keys(labels)
      .filter((name) => !labels[name])
      .map(title);
    const missing = patterns.map(title).filter((name) => !has(name));
    return [
      (state.classes.length < OFFERED_UNTIL ? [...USUAL_CLASSES, ...subtypes] : [])
        .filter((name) => !has(name))
        .map((name) => button(`+ ${name}`, null, () => add(name))),
      missing.length > 0 && button("+ Growth patterns", null, () => add(...missing)),
    ];
  }

  function draw(state, overlay, chosen) {
    const rows = [...state.classes, ...(overlay?.percent ? [state.unknown] : [])];
    const head = ["Class", "Marked", "mm²", "Tissue", ""].map((text) => h("th", text));
    fill(
      list,
      rows.length > 0 &&
        h(
          "table",
          h("thead", h("tr", head)),
          h(
            "tbody",
            rows.map((each, at) => row(each, at, overlay, chosen)),
          ),
        ),
      overlay?.percent && stackedBar(state, overlay),
    );
    fill(offers, suggestions(state));
    fill(
      results,
      state.orphans.length > 0 &&
        h(
          "p.caveat",
          `These slides are gone or were scanned again, so their marks are not used: ${state.orphans.join(", ")}.`,
        ),
      state.learned
        ? h("p.footnote", "Areas are estimates, counted in whole tiles.")
        : firstSteps(state),
      accuracy.element,
      overlay?.percent && state.patterns.length > 0 && patternCard(overlay),
    );
    fill(
      actions,
      button("Undo", "Z", edits.undo, { disabled: !state.last }),
      button("Import", null, () => files.click(), {
        title: "QuPath GeoJSON files, named after their slides",
      }),
      h(
        "a.button",
        {
          href: "export/annotations.zip",
          download: "annotations.zip",
          title: "Every slide's marks as GeoJSON, for QuPath and “regions train”",
        },
        "Export marks",
      ),
    );
  }

  function patternCard(overlay) {
    const { patterns, stated } = overlay;
    if (!patterns)
      return h(
        "section.patterns",
        h("h2", "Growth patterns"),
        h("p.faint", "Too little of the taught patterns is found on this slide."),
      );
    const line = (name, estimate, reported) =>
      h(
        "tr",
        h("th", name),
        h("td.number", estimate),
        stated && h("td.number.faint", reported ?? "–"),
      );
    const inReport = (name) =>
      name in stated.percent
        ? percent(stated.percent[name])
        : ["absent", "present", "present"][stated.labels[name]];
    return h(
      "section.patterns",
      h(
        "table.figures",
        h(
          "thead",
          h("tr", h("th", "Share of the tumour"), h("th", "Estimate"), stated && h("th", "Report")),
        ),
        h(
          "tbody",
          Object.entries(patterns.percent).map(([name, share]) =>
            line(title(name), percent(share), stated && inReport(name)),
          ),
        ),
        h(
          "tfoot",
          line(
            "Predominant",
            title(patterns.predominant),
            stated?.predominant && title(stated.predominant),
          ),
          line("IASLC grade", String(patterns.iaslc_grade ?? "–"), stated?.iaslc_grade?.toString()),
        ),
      ),
      acceptButton(session, slide, overlay, overlay.revision, reload),
    );
  }

  const element = h(
    "aside.classes",
    { "aria-label": "Classes" },
    h(".scrolls", list, h("form.row", { onsubmit }, input, h("button", "Add")), offers, results),
    actions,
    files,
  );
  return { element, draw, refresh: accuracy.refresh, focus: () => input.focus() };
}

const firstSteps = ({ classes }) =>
  h(
    "ol.steps",
    h("li", { class: classes.length > 1 ? "done" : null }, "Add two or more classes."),
    h(
      "li",
      "Choose one, and click or draw on examples of it. About 20 tiles a class make a good start.",
    ),
    h("li", "Every slide is then coloured and measured. Mark what it gets wrong."),
  );
