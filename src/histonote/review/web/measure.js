// The estimated area of each class, for each slide or patient.

import { get, latestOnly } from "./api.js";
import { button, empty, fill, h, pager } from "./dom.js";
import { tissueAddress } from "./gallery.js";
import {
  acceptButton,
  accuracyNote,
  className,
  legendOf,
  shareOf,
  stackedBar,
  swatch,
} from "./marks.js";
import { changeList } from "./queue.js";
import { area, counted, percent, title } from "./words.js";

export async function measureView(session, query) {
  let selection = { by: "slide", ...query };
  const load = latestOnly(() => Promise.all([get("regions"), get("regions/areas", selection)]));
  const [element, accuracy] = [h(".worklist"), accuracyNote()];

  function change(changes) {
    selection = { ...selection, page: "", ...changes };
    changeList("measure", selection);
    return draw();
  }

  async function draw() {
    const [state, found] = await load();
    if (!state.learned) {
      const help =
        "Mark examples of at least two classes on a slide, or name two clusters. Every slide is then measured here.";
      return fill(
        element,
        empty(
          "Nothing is measured yet",
          help,
          h("a.button", { href: "#/slides" }, "Choose a slide"),
        ),
      );
    }
    const ending = selection.by === "patient" ? ".patients.csv" : ".csv";
    const level = (by, text) =>
      button(text, null, () => change({ by }), { "aria-pressed": by === selection.by });
    const download = (name) =>
      h(
        "a.button",
        { href: `export/${name}${ending}`, download: name + ending },
        `Export ${name}${ending}`,
      );
    const scrolled = element.querySelector(".rows")?.scrollTop ?? 0;
    fill(
      element,
      h(
        ".filters",
        h(
          ".chips",
          found.has_patients
            ? [level("slide", "By slide"), level("patient", "By patient")]
            : h("span.faint", "The estimated area of each class, on each slide."),
        ),
        download("areas"),
        state.patterns.length > 0 && download("patterns"),
      ),
      h(".rows.measures", table(state, found)),
      h(
        "footer",
        h(
          "div",
          h(
            "p.footnote",
            "Estimates, as shares of each slide's tissue. Check the overlay before you rely on one.",
          ),
          accuracy.element,
        ),
        pager(found, (page) => change({ page })),
      ),
    );
    element.querySelector(".rows").scrollTop = scrolled;
    accuracy.refresh();
  }

  function table(state, { rows, revision }) {
    const bySlide = selection.by === "slide";
    const share = (row, name) =>
      shareOf(row.percent, name)
        ? [percent(row.percent[name]), row.mm2 && h("small", area(row.mm2[name]))]
        : h("span.faint", "–");
    const columns = [
      ...legendOf(state)
        .filter(({ tiles }) => tiles !== 0)
        .map(({ name, colour }) => [[swatch(colour), className(name)], (row) => share(row, name)]),
      ...(state.patterns.length ? patternColumns(rows) : []),
      bySlide &&
        state.patterns.length > 0 && [
          "",
          (row) => row.patterns && acceptButton(session, row.id, row, revision, draw, "Accept…"),
        ],
    ].filter(Boolean);
    const line = (row) =>
      h(
        "tr",
        h(
          "td",
          h("a", { href: tissueAddress(row.slides[0]), title: row.id }, row.id),
          !bySlide && h("small", counted(row.slides.length, "slide")),
        ),
        row.trouble
          ? h("td.problem", { colspan: columns.length + 1 }, row.trouble)
          : [
              h("td.bar", stackedBar(state, row)),
              columns.map(([, cell]) => h("td.number", cell(row))),
            ],
      );
    const heads = [bySlide ? "Slide" : "Patient", "", ...columns.map(([head]) => head)];
    return h(
      "table",
      h(
        "thead",
        h(
          "tr",
          heads.map((head) => h("th", head)),
        ),
      ),
      h("tbody", rows.map(line)),
    );
  }

  await draw();
  return { title: "Measurements", element, refresh: draw, keys: [] };
}

function patternColumns(rows) {
  const reported = (value) =>
    rows.some((row) => row.stated) && h("small", `report: ${value ?? "–"}`);
  return [
    [
      "Predominant",
      ({ patterns, stated }) =>
        patterns
          ? [
              `${title(patterns.predominant)}, ${percent(patterns.percent[patterns.predominant])}`,
              reported(stated?.predominant && title(stated.predominant)),
            ]
          : h("span.faint", "no growth pattern"),
    ],
    [
      "IASLC grade",
      ({ patterns, stated }) =>
        patterns && [String(patterns.iaslc_grade ?? "–"), reported(stated?.iaslc_grade)],
    ],
  ];
}
