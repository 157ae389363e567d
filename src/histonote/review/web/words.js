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
  members_disagree: "the ensemble's models disagree",
  unfamiliar_features: "unlike the training slides",
  other_stain: "not stained with H&E",
};
const CONCERNS = {
  failed: "Failed",
  partial: "Partly unreadable",
  stain: "Not H&E",
  blur: "Blurred",
  ink: "Ink",
};
let titles = new Map();

export const useTitles = (given) => (titles = new Map(Object.entries(given)));

/** A label as a pathologist calls it: "Adenocarcinoma" for luad. */
export const title = (name) =>
  titles.get(name) ?? name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

export const percent = (value) => (value > 0 && value < 0.5 ? "<1%" : `${Math.round(value)}%`);
export const area = (mm2) => `${mm2.toFixed(mm2 < 10 ? 2 : 1)} mm²`;
export const flagWords = (flags) => flags.map((flag) => FLAGS[flag] ?? flag).join("; ");

export const concerns = (slide) =>
  slide.concerns.map((name) => h("span.group.concern", CONCERNS[name]));

export const state = (value) => h(`span.state.${STATES[value]}`, STATES[value]);

export const counted = (number, noun) =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export const when = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** A row's or a case's group, and the reasons for it. */
export function verdict({ group, about, flags, message, status }) {
  const reasons = [flagWords(flags), about.map(title).join(", ")];
  const why = group === "failed" ? message || status : reasons.filter(Boolean).join("; ");
  return h(
    "span.verdict",
    group !== "other" && h(`span.group.${group}`, GROUPS[group]),
    why && h("span.why", { title: why }, why),
  );
}
