// The worklist: every slide, with those that deserve a second look first.

import { get, latestOnly } from "./api.js";
import { button, empty, fill, h, pager, searchBox, select } from "./dom.js";
import { leaveQueue, worklistAddress } from "./queue.js";
import { GROUPS } from "./words.js";
import { table } from "./worklist-table.js";

const ALL_OF = {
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
  const load = latestOnly(() => get("worklist", selection));
  const [chips, choices, body, footer] = [h(".chips"), h(".row"), h(".rows"), h("footer")];
  const search = searchBox("Search slides, patients, sites", selection.search, (search) =>
    change({ search }),
  );

  async function change(changes) {
    selection = { ...selection, page: "", ...changes };
    history.replaceState(null, "", worklistAddress(selection));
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
    const scores = hasModel ? names.map((name) => [`score:${name}`, `By score of ${name}`]) : [];
    fill(
      chips,
      groupChips(found.counts, selection.group ?? "", hasModel, (group) => change({ group })),
    );
    if (!choices.contains(document.activeElement)) {
      fill(
        choices,
        select(
          "Label",
          [["", "Any label"], ...names.map((name) => [name, `With ${name}`])],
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
      h("span.faint", hint(run)),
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
      button("Show all slides", null, () => location.assign("#/")),
    );
  }

  function move(step) {
    const links = body.querySelectorAll("tbody a");
    cursor = Math.max(0, Math.min(links.length - 1, cursor + step));
    links[cursor]?.focus();
  }

  const turn = (step) => change({ page: Math.max(0, found.page + step) });
  const openFirst = () => body.querySelector("tbody a")?.click();
  draw();
  return {
    title: "Slides",
    element: h(
      ".worklist",
      run.predicted && !run.finished && h("p.caveat", UNFINISHED),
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

function withoutModel({ group, sort, ...rest }) {
  return {
    ...rest,
    group: ["disagree", "uncertain"].includes(group) ? "" : group,
    sort: sort?.startsWith("score:") ? "" : sort,
  };
}

function hint(run) {
  if (run.blind) return "Blind: the model's answer is withheld, and has no part in this order.";
  if (!run.predicted)
    return "This run has no predictions yet. Labels can be reviewed all the same.";
  return "First where report and model disagree, then where the model is uncertain.";
}

function groupChips(counts, chosen, hasModel, choose) {
  const total = Object.values(counts).reduce((sum, count) => sum + count);
  const groups = hasModel
    ? GROUPS
    : { other: "To review", reviewed: GROUPS.reviewed, failed: GROUPS.failed };
  return Object.entries({ "": "All", ...groups }).filter(([group]) => !group || group in counts).map(([group, text]) =>
    button(
      [text, h("span.count", (counts[group] ?? total).toLocaleString())],
      null,
      () => choose(group),
      { "aria-pressed": group === chosen },
    ),
  );
}
