// One case: the slide, its labels and its report, which all follow the chosen label.

import { get } from "./api.js";
import { button, fill, h, notify } from "./dom.js";
import { labelsPane } from "./labels.js";
import { caseAddress, queue, worklistAddress } from "./queue.js";
import { reportPane } from "./report.js";
import { slidePane } from "./slide.js";
import { PRESENT, verdict } from "./words.js";

export async function caseView(session, { slide, ...selection }) {
  const [facts, report, image, ids] = await Promise.all([
    get("case", { slide }),
    get("case/report", { slide }).catch((error) => error),
    get("slide", { slide }),
    queue(slide, selection, session.run.blind),
  ]);
  let chosen =
    facts.about[0] ?? (facts.labels.find(({ value }) => value >= PRESENT) ?? facts.labels[0]).name;
  const status = h("span.status", verdict(facts));
  const labels = labelsPane(session, facts, {
    chosen: () => chosen,
    choose,
    onchange: (now) => fill(status, verdict(now)),
  });
  const text = reportPane(report, facts.report_id, choose);
  const picture = slidePane(facts, image, choose);

  function choose(name, passage) {
    chosen = name;
    labels.draw();
    text.show(name, passage);
    picture.show(name);
  }

  const at = ids.indexOf(facts.slide_id);
  const leave = () => (location.hash = worklistAddress(selection));
  function go(step) {
    if (ids[at + step] === undefined)
      notify(`This is the ${step > 0 ? "last" : "first"} case of the list.`);
    else location.hash = caseAddress(ids[at + step], selection);
  }

  const details = [
    facts.patient_id && `patient ${facts.patient_id}`,
    facts.report_id && facts.report_id !== facts.patient_id && `report ${facts.report_id}`,
    facts.site && `site ${facts.site}`,
    facts.split,
  ];
  const header = h(
    "header.case-bar",
    button("‹ Slides", "Esc", leave),
    h(
      ".identity",
      h("h1", { title: facts.slide_id }, facts.slide_id),
      h("span.faint", details.filter(Boolean).join(" · ")),
    ),
    status,
    at >= 0 &&
      h("span.faint.number", `${(at + 1).toLocaleString()} of ${ids.length.toLocaleString()}`),
    button("Back", "B", () => go(-1), { disabled: at < 1 }),
    button("Next", "N", () => go(1), { class: "primary", disabled: at + 1 >= ids.length }),
  );

  return {
    title: "Case", // a browser keeps and may synchronise titles, so this one names no patient
    element: h(
      ".case",
      { class: picture.hasMap ? null : "without-map" },
      header,
      picture.element,
      labels.element,
      text.element,
    ),
    keys: [
      { keys: ["n", "ArrowRight"], does: "Next case", run: () => go(1) },
      { keys: ["b", "ArrowLeft"], does: "Previous case", run: () => go(-1) },
      { keys: ["Escape"], does: "Back to the worklist", run: leave },
      ...labels.keys,
      { keys: ["e"], does: "Next passage of evidence", run: text.next },
      ...picture.keys,
    ],
    open() {
      picture.open();
      choose(chosen);
    },
    close: picture.close,
  };
}
