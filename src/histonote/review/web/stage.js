// The viewer with its buttons and keys, as the views of the labels and of the tissue both have it.

import { button, fill, h, notify } from "./dom.js";
import { viewer } from "./viewer.js";

const PANS = {
  "Shift ArrowLeft": [-1, 0],
  "Shift ArrowRight": [1, 0],
  "Shift ArrowUp": [0, -1],
  "Shift ArrowDown": [0, 1],
};
const look = { visible: true, opacity: 0.5 }; // kept from slide to slide

/** `handlers` may have `onpoint` and `ondraw`, which receive level-0 positions. */
export function stage(slide, image, handlers = {}) {
  const [canvas, note] = [h(".map"), h("p.remark")];
  const zooms = h(
    ".zooms",
    button("+", null, () => map.zoom(1), { "aria-label": "Zoom in" }),
    button("−", null, () => map.zoom(-1), { "aria-label": "Zoom out" }),
    button("Fit", null, () => map.fit(), { "aria-label": "Show the whole slide" }),
  );
  const element = h(".stage", canvas, zooms, note);
  const oninput = () => restyle({ visible: true, opacity: slider.valueAsNumber });
  const slider = h("input", {
    type: "range",
    min: 0,
    max: 1,
    step: 0.05,
    "aria-label": "Opacity",
    title: "Opacity",
    oninput,
  });
  const flip = () => restyle({ visible: !look.visible });
  const fade = (step) =>
    restyle({ visible: true, opacity: Math.max(0, Math.min(1, look.opacity + step)) });
  const usualRemark =
    image.trouble ?? (!image.has_pixels && "Only features are here: each square is a tile.");
  const remark = (text) => (fill(note, text || usualRemark).hidden = !note.textContent);
  let map, toggle;

  function restyle(changes) {
    Object.assign(look, changes);
    toggle?.setAttribute("aria-checked", look.visible);
    slider.value = look.opacity;
    map.setOpacity(look.visible ? look.opacity : 0);
  }

  return {
    element,
    slider,
    toggle: (text) => (toggle = button(text, "H", flip, { role: "switch" })),
    map: () => map,
    remark: (text) => void remark(text),
    reveal: () => restyle({ visible: true }),
    open() {
      const ontrouble = () =>
        element.isConnected && notify("Part of this slide could not be read, and stays blank.");
      map = viewer(canvas, slide, image, { ontrouble, ...handlers });
      remark(image.status === "partial" && image.message);
      restyle({});
    },
    close: () => map.close(),
    overlayKeys: [
      { keys: ["h"], does: "Show or hide the overlay", run: flip },
      {
        keys: ["[", "]"],
        does: "Fainter or stronger",
        run: (key) => fade(key === "[" ? -0.1 : 0.1),
        repeats: true,
      },
    ],
    keys: [
      {
        keys: ["+", "=", "-"],
        as: ["+", "−"],
        does: "Zoom",
        run: (key) => map.zoom(key === "-" ? -1 : 1),
        repeats: true,
      },
      { keys: ["0"], does: "Show the whole slide", run: () => map.fit() },
      {
        keys: Object.keys(PANS),
        as: ["Shift ←↑↓→"],
        does: "Move about",
        run: (key) => map.pan(...PANS[key]),
        repeats: true,
      },
    ],
  };
}
