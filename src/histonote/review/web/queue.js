// The order in which cases are opened. It is fixed on leaving the worklist, because each
// correction changes the worklist's own order, and "back" should still lead back.

import { address, get } from "./api.js";

let kept = null;

export const worklistAddress = (selection) => address("#/", selection);
export const caseAddress = (slide, { page, ...selection }) => address("#/case", { slide, ...selection });

export function forgetQueue() {
  kept = null;
}

export async function queue(selection, blind) {
  const key = JSON.stringify([selection, blind]);
  if (kept?.key !== key) kept = { key, ids: await get("queue", selection) };
  return kept.ids;
}
