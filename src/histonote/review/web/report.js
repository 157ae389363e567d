// The report beside a slide, with its table of contents and the evidence for each label.

import { button, empty, fill, h } from "./dom.js";
import { MarkedText, contents, scrollTo } from "./text.js";
import { PRESENT, STATES, counted, title } from "./words.js";

let index = "Findings"; // kept from case to case

export function reportPane(report, reportId, choose) {
  const element = h("section.report", { "aria-label": "Report" });
  if (!report?.text) {
    fill(element, missing(report, reportId));
    return { element, show() {}, next() {} };
  }
  const text = new MarkedText(report.text);
  const firstPiece = new Map();
  const pieces = new Map();
  const marks = [];
  const page = h(
    ".text",
    { tabindex: 0 },
    text.pieces(
      [...report.headings, ...report.evidence, ...report.fields, ...report.specimens],
      piece,
    ),
  );
  const summary = h(".evidence-bar");
  let passages = [],
    at = 0,
    label;

  function piece(words, spans, start) {
    const heading = spans.find((span) => span.level);
    const evidence = spans.filter((span) => span.label);
    const node = h(
      evidence.length ? "mark" : "span",
      { class: heading && `level-${heading.level}` },
      words,
    );
    for (const span of spans) pieces.set(span, [...(pieces.get(span) ?? []), node]);
    if (evidence.length) {
      marks.push([node, evidence]);
      node.onclick = () => turnTo(evidence);
    }
    for (const span of spans) if (span.start === start) firstPiece.set(span, node);
    // A scanned report often comes as one long line.
    return heading?.start === start && heading.level === 1 && !text.startsLine(heading)
      ? [h("span.gap"), node]
      : node;
  }

  function draw() {
    const current = passages[at];
    for (const [node, evidence] of marks) {
      const own = evidence.filter((each) => each.label === label);
      node.classList.toggle(
        "own",
        own.some((each) => each.counted),
      );
      node.classList.toggle("aside", own.length > 0 && own.every((each) => !each.counted));
      node.classList.toggle("current", own.includes(current));
      node.title = (own.length ? own : evidence).map(explain).join("\n");
    }
    fill(
      summary,
      h(
        "span",
        current ? explain(current) : `The report says nothing about ${title(label).toLowerCase()}.`,
      ),
      passages.length > 1 &&
        button(`${at + 1} of ${counted(passages.length, "passage")}`, "E", next),
    );
    if (firstPiece.has(current)) scrollTo(page, firstPiece.get(current));
  }

  /** Words that were clicked show the label that they state. */
  function turnTo(evidence) {
    const clicked = evidence.find((each) => each.rule !== "implied") ?? evidence[0];
    if (getSelection().isCollapsed) choose(clicked.label, clicked);
  }

  function next() {
    at = (at + 1) % Math.max(1, passages.length);
    draw();
  }

  function show(name, passage) {
    label = name;
    passages = report.evidence
      .filter((each) => each.label === name)
      .sort((a, b) => b.counted - a.counted);
    at = Math.max(0, passages.indexOf(passage));
    draw();
  }

  /** A field or a specimen. Clicking it shows the words that it was read from. */
  function fact(span, name, value, attributes) {
    const point = () => {
      for (const node of page.querySelectorAll(".cited")) node.classList.remove("cited");
      for (const node of pieces.get(span) ?? []) node.classList.add("cited");
      if (firstPiece.has(span)) scrollTo(page, firstPiece.get(span));
    };
    return button([h("span.faint", name), value], null, point, {
      title: text.slice(span).slice(0, 200),
      ...attributes,
    });
  }

  function specimen(each) {
    const found = Object.keys(each.labels).filter((name) => each.labels[name] >= PRESENT);
    const isOwn = each.id && each.id === report.specimen;
    const words = [found.map(title).join(", "), each.site].filter(Boolean).join("; ");
    return fact(each, `Specimen ${each.id}${isOwn ? ", this slide" : ""}`, h("span.brief", words), {
      "aria-pressed": isOwn,
    });
  }

  const titles = report.headings.filter((heading) => firstPiece.has(heading));
  const facts = [
    ...report.specimens.map(specimen),
    ...report.fields.map((each) => fact(each, each.title, each.shown)),
  ];
  const indexes = {
    ...(facts.length > 0 && { Findings: h(".facts", facts) }),
    Sections: contents(text, titles, (heading) => scrollTo(page, firstPiece.get(heading), 0)),
  };
  const header = h("header");

  function showIndex(wanted) {
    const name = wanted in indexes ? wanted : "Sections";
    const tab = (each) =>
      button(each, null, () => showIndex((index = each)), { "aria-pressed": each === name });
    fill(header, h(".indexes", Object.keys(indexes).map(tab)), indexes[name]);
  }

  showIndex(index);
  fill(
    element,
    header,
    report.contradictions.map((sentence) => h("p.caveat", sentence)),
    report.other_organ && h("p.caveat", "This report is about another organ."),
    page,
    summary,
  );
  return { element, show, next };
}

function explain({ label, value, rule, section, cue, counted: counts }) {
  const how = [
    rule.replaceAll("_", " "),
    cue && `“${cue}”`,
    section !== "body" && `under ${section.replaceAll("_", " ")}`,
  ];
  return `${title(label)} ${counts ? STATES[value] : "not counted"} (${how.filter(Boolean).join(", ")})`;
}

function missing(report, reportId) {
  if (report instanceof Error) return empty("The report cannot be shown", report.message);
  if (report) return empty("The report is empty");
  if (reportId)
    return empty("The report's text is missing", `sections.jsonl has no report ${reportId}.`);
  return empty("No report", "None was matched to this slide. Its labels can be set all the same.");
}
