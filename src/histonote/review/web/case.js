// One case: the slide, its labels and its report, which all follow the chosen label.

import { get } from "./api.js";
import { button, fill, h, notify } from "./dom.js";
import { tissueAddress } from "./gallery.js";
import { dropKeys, navigate } from "./keys.js";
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
    facts.about.find((name) => name in session.run.labels) ??
    (facts.labels.find(({ value }) => value >= PRESENT) ?? facts.labels[0]).name;
  const status = h("span", verdict(facts));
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

  const bar = slideBar({
    facts,
    ids,
    view: session.run.has_tiles && "case",
    status,
    selection,
    addressOf: (other) => caseAddress(other, selection),
    back: ["Worklist", worklistAddress(selection)],
  });

  return {
    title: "Case", // a browser keeps and may synchronise titles, so this one names no patient
    element: h(
      ".case",
      { class: picture.hasMap ? null : "without-map" },
      bar.element,
      picture.element,
      labels.element,
      text.element,
    ),
    keys: [
      ...bar.keys,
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

/** The bar above one slide: who it is, its two views, and the way through the list `ids`. */
export function slideBar({ facts, ids, view, status, selection, addressOf, back }) {
  const [list, listAddress] = back;
  const slide = facts.slide_id;
  const at = ids.indexOf(slide);
  const leave = () => navigate(listAddress);
  function go(step) {
    if (ids[at + step] !== undefined) return navigate(addressOf(ids[at + step]));
    dropKeys();
    notify(`This is the ${step > 0 ? "last" : "first"} slide of the list.`);
  }

  const views = {
    tissue: ["Tissue", tissueAddress(slide)],
    case: ["Labels", caseAddress(slide, selection)],
  };
  const link = ([name, [text, href]]) =>
    h("a.button", name === view ? { "aria-current": "page" } : { href }, text);
  const details = [
    facts.patient_id && `patient ${facts.patient_id}`,
    facts.report_id && facts.report_id !== facts.patient_id && `report ${facts.report_id}`,
    facts.site && `site ${facts.site}`,
    facts.split,
  ];
  const element = h(
    "header.case-bar",
    button(`‹ ${list}`, "Esc", leave),
    h(
      ".identity",
      h("h1", { title: slide }, slide),
      h("span.faint", details.filter(Boolean).join(" · ")),
    ),
    h("span.status", status),
    view && h(".segments", Object.entries(views).map(link)),
    at >= 0 &&
      h("span.faint.number", `${(at + 1).toLocaleString()} of ${ids.length.toLocaleString()}`),
    button("Back", "B", () => go(-1), { disabled: at < 1 }),
    button("Next", "N", () => go(1), { class: "primary", disabled: at + 1 >= ids.length }),
  );
  const keys = [
    { keys: ["n", "ArrowRight"], does: "Next slide", run: () => go(1) },
    { keys: ["b", "ArrowLeft"], does: "Previous slide", run: () => go(-1) },
    { keys: ["Escape"], does: "Back to the list", run: leave },
    view && {
      keys: ["v"],
      does: "Switch between this slide's tissue and its labels",
      run: () => navigate(views[view === "case" ? "tissue" : "case"][1]),
    },
  ];
  return { element, keys: keys.filter(Boolean) };
}
