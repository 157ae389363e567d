// Text with marked spans. The server counts code points; JavaScript counts an emoji as two.

import { h } from "./dom.js";

export class MarkedText {
  constructor(text) {
    this.characters = Array.from(text);
    // Browsers break no line at a form feed or a lone CR. One character replaces one, so offsets hold.
    this.shown = Array.from(text.replace(/\r(?!\n)|[\f\v\x85\u2028\u2029]/g, "\n"));
  }

  slice({ start, end }) {
    return this.characters.slice(start, end).join("");
  }

  startsLine({ start }) {
    return /(^|\n)[^\p{L}]*$/u.test(
      (start > 12 ? "x" : "") + this.shown.slice(Math.max(0, start - 12), start).join(""),
    );
  }

  /** The text cut wherever a span starts or ends. `wrap(text, spans, start)` draws a marked piece. */
  pieces(spans, wrap) {
    const cuts = [
      ...new Set([0, this.shown.length, ...spans.flatMap(({ start, end }) => [start, end])]),
    ].sort((a, b) => a - b);
    const waiting = spans.toSorted((a, b) => b.start - a.start);
    let open = [];
    return cuts.slice(0, -1).map((start, index) => {
      while (waiting.at(-1)?.start <= start) open.push(waiting.pop());
      open = open.filter(({ end }) => end > start);
      const text = this.shown.slice(start, cuts[index + 1]).join("");
      return open.length ? wrap(text, [...open], start) : text;
    });
  }
}

/** The selection within `element`, which holds a text and nothing else, in code points. */
export function selectedSpan(element) {
  const selection = getSelection();
  if (!selection.rangeCount || !selection.containsNode(element, true)) return null;
  const range = selection.getRangeAt(0);
  const offset = (node, within, outside) => {
    const before = new Range();
    before.selectNodeContents(element);
    if (element.contains(node)) before.setEnd(node, within);
    else if (outside === "before") before.collapse(true);
    return Array.from(before.toString()).length;
  };
  return {
    start: offset(range.startContainer, range.startOffset, "before"),
    end: offset(range.endContainer, range.endOffset, "after"),
  };
}

/** Puts the cursor after so many code points of `element`'s text. */
export function placeCursor(element, offset) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  for (let left = offset; walker.nextNode();) {
    const characters = Array.from(walker.currentNode.data);
    if (left <= characters.length)
      return getSelection().collapse(walker.currentNode, characters.slice(0, left).join("").length);
    left -= characters.length;
  }
}

/** Scrolls only `pane`, where `scrollIntoView` would move the whole page too. */
export function scrollTo(pane, element, fraction = 0.3) {
  const [inner, outer] = [element.getBoundingClientRect(), pane.getBoundingClientRect()];
  if (fraction && inner.top >= outer.top && inner.bottom <= outer.bottom) return;
  pane.scrollTop += inner.top - outer.top - Math.max(8, outer.height * fraction);
}

export function contents(text, headings, choose, current) {
  const item = (heading) =>
    h(
      "button",
      {
        type: "button",
        class: `level-${heading.level}`,
        "aria-current": heading === current,
        onclick: () => choose(heading),
      },
      text.slice(heading),
    );
  return h("nav.contents", { "aria-label": "Table of contents" }, headings.map(item));
}
