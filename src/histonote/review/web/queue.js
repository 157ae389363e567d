// The order in which cases are opened. It is fixed on leaving the worklist, because each
// correction changes the worklist's own order, and "back" should still lead back. The tab keeps it,
// so that it also outlasts a reload.

import { address, get } from "./api.js";

const STORE = "histonote.queue";
const stored = () => JSON.parse(sessionStorage.getItem(STORE));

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

/** Forgets the order, and returns the slide that was open last. */
export function leaveQueue() {
  const slide = stored()?.slide;
  sessionStorage.removeItem(STORE);
  return slide;
}
