// The order in which cases are opened. It is fixed on leaving the worklist, because each
// correction changes the worklist's own order, and "back" should still lead back. The tab keeps it,
// so that it also outlasts a reload.

import { address, get } from "./api.js";

const STORE = "histonote.queue";
const LIST_STORE = "histonote.list";
const LISTS = { slides: "Slides", clusters: "Clusters", measure: "Measure", labels: "Worklist" };
const stored = (name = STORE) => JSON.parse(sessionStorage.getItem(name));

export const worklistAddress = (selection) => address("#/labels", selection);
export const caseAddress = (slide, selection) => address("#/case", { slide, ...selection });

/** A selection without the parts that rest on the model's answer. */
export function withoutModel({ group, sort, ...rest }) {
  return {
    ...rest,
    group: ["disagree", "uncertain", "next"].includes(group) ? "" : group,
    sort: sort?.startsWith("score:") ? "" : sort,
  };
}

/** The ids to go through, of which `slide` is now open. */
export async function queue(slide, { page, ...selection }, blind) {
  const key = JSON.stringify([document.baseURI, selection]);
  const kept = stored()?.key === key && stored().ids.includes(slide) ? stored() : null;
  let ids = kept?.ids;
  if (!kept || (blind && !kept.blind)) {
    // On going blind the cases so far keep their places. The order of the rest must tell nothing.
    const visited = ids?.slice(0, ids.indexOf(slide) + 1) ?? [];
    const rest = await get("worklist/ids", blind ? withoutModel(selection) : selection);
    ids = [...new Set([...visited, ...rest])];
  }
  sessionStorage.setItem(STORE, JSON.stringify({ key, ids, slide, blind: blind || kept?.blind }));
  return ids;
}

/** Notes a view that lists slides, so that a slide's tissue leads on through it and back to it. */
export function noteList(view, selection) {
  if (view in LISTS) sessionStorage.setItem(LIST_STORE, JSON.stringify([view, selection]));
}

/** The same for a new selection in the open view, which the address then shows. */
export function changeList(view, selection) {
  history.replaceState(null, "", address(`#/${view}`, selection));
  noteList(view, selection);
}

/** The list from which `slide` was reached: its ids, the way back, and any worklist selection. */
export async function listAround(slide, blind) {
  const [view, selection] = stored(LIST_STORE) ?? ["slides", {}];
  const back = [LISTS[view], address(`#/${view}`, selection)];
  if (view === "labels") return { ids: await queue(slide, selection, blind), back, selection };
  const { search, concerns } = selection;
  return { ids: await get("gallery/ids", { search, concerns }), back, selection: {} };
}

/** Forgets the order, and returns the slide that was open last. */
export function leaveQueue() {
  const slide = stored()?.slide;
  sessionStorage.removeItem(STORE);
  return slide;
}
