// The worklist: every slide, with those that deserve a second look first.

import { get, latestOnly } from "./api.js";
import { button, empty, fill, h, pager, searchBox, select } from "./dom.js";
import { holdKeysFor, navigate } from "./keys.js";
import { changeList, leaveQueue, withoutModel } from "./queue.js";
import { GROUPS, title } from "./words.js";
import { table } from "./worklist-table.js";

const ALL_OF = {
  next: "Every slide that could be trained on has its labels.",
  disagree: "No slide's report and model disagree.",
  uncertain: "The model is uncertain about no slide.",
  reviewed: "No slide has been reviewed yet. Open one, and set or confirm its labels.",
  failed: "Every slide could be read.",
};

const UNFINISHED =
  "The last run has not finished, so labels, scores and heatmaps may be from different runs. " +
  "If it was stopped, start it again.";

export async function worklistView({ run }, query) {
  const hasModel = run.predicted && !run.blind;
  let selection = hasModel ? query : withoutModel(query);
  let found = await get("worklist", selection);
  const last = leaveQueue();
  let cursor = found.rows.findIndex((row) => row.slide_id === last);
  const load = latestOnly(() => holdKeysFor(get("worklist", selection)));
  const [chips, choices, body, footer] = [h(".chips"), h(".row"), h(".rows"), h("footer")];
  const search = searchBox("Slide, patient or site", selection.search, (search) =>
    change({ search }),
  );

  async function change(changes) {
    selection = { ...selection, page: "", ...changes };
    changeList("labels", selection);
    found = await load();
    cursor = -1;
    draw();
    body.scrollTop = 0;
  }

  function draw() {
    const names = Object.keys(run.labels);
    const sorts = [
      ["", run.blind ? "Shuffled" : "By priority"],
      ["slide_id", "By slide"],
      ["patient_id", "By patient"],
      ["site", "By site"],
    ];
    const scores = hasModel
      ? (run.target?.outputs ?? names).map((name) => [`score:${name}`, `By score: ${title(name)}`])
      : [];
    fill(
      chips,
      groupChips(found.counts, selection.group ?? "", hasModel, (group) => change({ group })),
      hasModel &&
        !run.target &&
        button("Label next", null, () => change({ group: "next" }), {
          "aria-pressed": selection.group === "next",
        }),
    );
    if (!choices.contains(document.activeElement)) {
      fill(
        choices,
        select(
          "Label",
          [["", "Any label"], ...names.map((name) => [name, title(name)])],
          selection.label,
          (label) => change({ label }),
        ),
        select("Order", [...sorts, ...scores], selection.sort, (sort) =>
          change({ sort, reverse: "" }),
        ),
      );
    }
    fill(body, found.rows.length ? table(found.rows, selection, run, change) : nothing());
    fill(
      footer,
      h("span.faint", hint(run, selection)),
      pager(found, (page) => change({ page })),
    );
  }

  function nothing() {
    if (!run.slides)
      return empty(
        "No slides yet",
        "The run has not listed its slides. When it has, load this page again.",
      );
    const narrowed = selection.search || selection.label;
    return empty(
      narrowed ? "No slide matches" : "Nothing here",
      !narrowed && ALL_OF[selection.group],
      button("Show all slides", null, () => navigate("#/labels")),
    );
  }

  function move(step) {
    const links = body.querySelectorAll("tbody a");
    cursor = Math.max(0, Math.min(links.length - 1, cursor + step));
    links[cursor]?.focus();
  }

  const turn = (step) => change({ page: Math.max(0, found.page + step) });
  const openFirst = (key) =>
    (
      (key === "Enter" && body.querySelector("tbody a:focus")) ||
      body.querySelector("tbody a")
    )?.click();
  draw();
  return {
    title: "Labels",
    element: h(
      ".worklist",
      run.predicted && !run.finished && h("p.caveat", UNFINISHED),
      run.transfer && h("p.caveat", run.transfer),
      run.orphans.length > 0 &&
        h(
          "p.caveat",
          `Corrections are stored for slides that are not here, and are not used: ${run.orphans.slice(0, 20).join(", ")}${run.orphans.length > 20 ? " and more" : ""}.`,
        ),
      run.problems.map((text) => h("p.caveat", `Could not be read: ${text}`)),
      h(".filters", chips, search, choices),
      body,
      footer,
    ),
    open: () => cursor >= 0 && move(0),
    keys: [
      { keys: ["ArrowDown", "j"], does: "Next row", run: () => move(1), repeats: true },
      { keys: ["ArrowUp", "k"], does: "Previous row", run: () => move(-1), repeats: true },
      {
        keys: ["Enter", "n"],
        does: "Open the first case, or with Enter the chosen one",
        run: openFirst,
      },
      {
        keys: ["ArrowLeft", "ArrowRight"],
        does: "Turn the page",
        run: (key) => turn(key === "ArrowLeft" ? -1 : 1),
      },
      { keys: ["/"], does: "Search", run: () => search.focus() },
    ],
  };
}

function hint(run, { group }) {
  if (group === "next")
    return "Slides with an unknown label on which the model is least sure. The next run learns from what you set.";
  if (run.blind) return "Blind: the model's answer is withheld, and has no part in this order.";
  if (!run.predicted) return "There are no predictions yet. Labels can be set all the same.";
  if (run.target) return "First where the model is uncertain, or has flagged the slide.";
  return "First where report and model disagree, then where the model is uncertain.";
}

function groupChips(counts, chosen, hasModel, choose) {
  const total = Object.values(counts).reduce((sum, count) => sum + count);
  const groups = hasModel
    ? GROUPS
    : {
        amended: GROUPS.amended,
        other: "To review",
        reviewed: GROUPS.reviewed,
        failed: GROUPS.failed,
      };
  return Object.entries({ "": "All", ...groups })
    .filter(([group]) => !group || group in counts)
    .map(([group, text]) =>
      button(
        [text, h("span.count", (counts[group] ?? total).toLocaleString())],
        null,
        () => choose(group),
        { "aria-pressed": group === chosen },
      ),
    );
}
