// The order in which cases are opened. It is fixed on leaving the worklist, because each
// correction changes the worklist's own order, and "back" should still lead back.

import { address, get } from "./api.js";

let kept = null;

export const worklistAddress = (selection) => address("#/", selection);
export const caseAddress = (slide, selection) => address("#/case", { slide, ...selection });

/** The ids to go through, of which `slide` is now open. */
export async function queue(slide, { page, ...selection }, blind) {
  const key = JSON.stringify([selection, blind]);
  const ids = kept?.key === key ? kept.ids : await get("worklist/ids", selection);
  kept = { key, ids, slide };
  return ids;
}

/** Forgets the order, and returns the slide that was open last. */
export function leaveQueue() {
  const slide = kept?.slide;
  kept = null;
  return slide;
}
