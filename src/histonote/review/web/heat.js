// Colouring tiles. In a heatmap, orange speaks for a label and blue against it,
// which colour-blind readers can tell apart too.

import * as L from "../leaflet/leaflet-src.esm.js";
import { h } from "./dom.js";

const FOR = "255 150 0",
  AGAINST = "0 114 178",
  TISSUE = "#d5d9de";
// Where cells can be seen, a tile gets only a frame, so that their stain keeps its colour. Half
// this size is enough once someone has zoomed in to look.
const FRAMED_FROM_PX = 180,
  FRAME_PX = 4;

/** A score's colour, from clear at 0 to opaque at `limit`. */
const colour = (score, limit) =>
  `rgb(${score > 0 ? FOR : AGAINST} / ${Math.min(1, Math.abs(score) / limit)})`;

export const formatted = (score) => `${score < 0 ? "−" : "+"}${Math.abs(score).toPrecision(2)}`;

export const coloured = (heat) => ({
  ...heat,
  colour: (at) => colour(heat.scores[at], heat.limit),
});

/** A square of `colour(at)` for each tile. With `outline` they stand in for a missing image. */
export const HeatLayer = L.GridLayer.extend({
  show(heat) {
    this.heat = heat;
    return this.redraw();
  },

  createTile({ x: column, y: row, z }) {
    const side = this.options.tileSize;
    const canvas = h("canvas", { width: side, height: side });
    if (!this.heat) return canvas;
    const context = canvas.getContext("2d");
    const scale = 2 ** (z - this.options.fullZoom);
    const {
      x,
      y,
      colour,
      size: [width, height],
    } = this.heat;
    const { overPixels, wholeZoom } = this.options;
    const framed = overPixels && width * scale > FRAMED_FROM_PX / (z > wholeZoom + 1 ? 2 : 1);
    // Edges are rounded, so that neighbours neither overlap nor leave a seam.
    const edge = (position, tile) => Math.round(position * scale) - tile * side;
    x.forEach((_, at) => {
      const [left, right] = [edge(x[at], column), edge(x[at] + width, column)];
      const [top, bottom] = [edge(y[at], row), edge(y[at] + height, row)];
      if (right < 0 || bottom < 0 || left > side || top > side) return;
      context.fillStyle = this.options.outline ? TISSUE : colour(at);
      context.fillRect(left, top, Math.max(1, right - left), Math.max(1, bottom - top));
      if (framed)
        context.clearRect(
          left + FRAME_PX,
          top + FRAME_PX,
          right - left - 2 * FRAME_PX,
          bottom - top - 2 * FRAME_PX,
        );
    });
    return canvas;
  },
});

export function legend(heat) {
  const title = `A tile's share of the label's logit; full colour from ±${heat.limit.toPrecision(2)}`;
  return h("span.legend", { title }, "against", h("span.ramp"), "for");
}

/** Every tile's score in order, for a bag that has no positions. */
export function profile(heat) {
  const sorted = heat.scores.toSorted((a, b) => a - b);
  const canvas = h("canvas.profile", {
    width: 1200,
    height: 240,
    role: "img",
    "aria-label": "The tiles' scores, in order",
  });
  const context = canvas.getContext("2d");
  const [above, below] = [Math.max(0, sorted.at(-1)), Math.max(0, -sorted[0])];
  const [step, unit] = [canvas.width / sorted.length, canvas.height / (above + below || 1)];
  sorted.forEach((score, at) => {
    context.fillStyle = colour(score, Math.abs(score) || 1);
    context.fillRect(
      at * step,
      above * unit,
      step > 6 ? step - 2 : Math.max(1, step),
      -score * unit,
    );
  });
  return canvas;
}
