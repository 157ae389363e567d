// What the page calls things. No state is told by colour alone: each has a word and a shape.

import { h } from "./dom.js";

export const UNKNOWN = -1,
  ABSENT = 0,
  PRESENT = 1,
  PREDOMINANT = 2;
export const STATES = {
  [UNKNOWN]: "unknown",
  [ABSENT]: "absent",
  [PRESENT]: "present",
  [PREDOMINANT]: "predominant",
};
export const GROUPS = {
  amended: "Report amended",
  disagree: "Disagree",
  uncertain: "Uncertain",
  other: "Other",
  reviewed: "Reviewed",
  failed: "Failed",
};
const FLAGS = {
  members_disagree: "ensemble is split",
  unfamiliar_features: "unlike the training slides",
};

export const state = (value) => h(`span.state.${STATES[value]}`, STATES[value]);

export const counted = (number, noun) =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export const when = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** A row's or a case's group, and the reasons for it. */
export function verdict({ group, about, flags, message, status }) {
  const reasons = [about.join(", "), ...flags.map((flag) => FLAGS[flag] ?? flag)];
  const why = group === "failed" ? message || status : reasons.filter(Boolean).join("; ");
  return h(
    "span.verdict",
    group !== "other" && h(`span.group.${group}`, GROUPS[group]),
    why && h("span.why", { title: why }, why),
  );
}
