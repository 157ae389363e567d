// The slide's side of a case: the viewer, the chosen label's heatmap, and its top tiles.

import { address, get, latestOnly } from "./api.js";
import { button, empty, fill, h, notify, select } from "./dom.js";
import { formatted, legend, profile } from "./heat.js";
import { viewer } from "./viewer.js";
import { counted } from "./words.js";

const PANS = {
  "Shift ArrowLeft": [-1, 0],
  "Shift ArrowRight": [1, 0],
  "Shift ArrowUp": [0, -1],
  "Shift ArrowDown": [0, 1],
};
const look = { visible: true, opacity: 0.5 }; // kept from case to case

export function slidePane(facts, image, choose) {
  const element = h("section.slide", { "aria-label": "Slide" });
  const names = facts.labels.filter(({ model }) => model).map(({ name }) => name);
  const scores = latestOnly(async (label) =>
    names.includes(label) ? get("slide/heatmap", { slide: facts.slide_id, label }) : null,
  );
  const pane = image.width
    ? withMap(element, facts, image, names, scores, choose)
    : withoutMap(element, facts, image, scores);
  return { element, hasMap: Boolean(image.width), keys: [], open() {}, close() {}, ...pane };
}

function withoutMap(element, facts, image, scores) {
  const absence =
    facts.group === "failed"
      ? ["This slide could not be used", facts.message]
      : ["No image", image.trouble ?? "This run was given features alone."];
  const chart = (label, heat) => [
    h(
      "header",
      h("h2", `Tiles: ${label}`),
      h("span.faint", counted(heat.scores.length, "tile")),
      legend(heat),
    ),
    profile(heat),
    h(
      "p.footnote",
      heat.top.length ? "Top rows of the bag: " : `No tile speaks for ${label}.`,
      heat.top
        .slice(0, 6)
        .map((row) => h("span.tag", String(row), h("span.number", formatted(heat.scores[row])))),
    ),
    h("p.footnote", image.trouble ?? "The bag has no positions and no slide, so there is no map."),
  ];
  const show = (label) =>
    scores(label).then(
      (heat) => fill(element, heat ? chart(label, heat) : empty(...absence)),
      (error) => fill(element, empty("The tile scores cannot be shown", error.message)),
    );
  return { show };
}

function withMap(element, facts, image, names, scores, choose) {
  const slide = facts.slide_id;
  const [canvas, key, strip] = [
    h(".map"),
    h("span"),
    h(image.has_pixels ? ".top-tiles" : ".top-tiles.plain"),
  ];
  const labels = select(
    "Heatmap of",
    names.map((name) => [name, name]),
    names[0],
    choose,
  );
  const toggle = button("Heatmap", "H", () => restyle({ visible: !look.visible }), {
    role: "switch",
  });
  const oninput = () => restyle({ visible: true, opacity: slider.valueAsNumber });
  const slider = h("input", {
    type: "range",
    min: 0,
    max: 1,
    step: 0.05,
    "aria-label": "Opacity",
    oninput,
  });
  const zooms = h(
    ".zooms",
    button("+", null, () => map.zoom(1), { "aria-label": "Zoom in" }),
    button("−", null, () => map.zoom(-1), { "aria-label": "Zoom out" }),
    button("Fit", null, () => map.fit(), { "aria-label": "Show the whole slide" }),
  );
  const remark =
    image.trouble ??
    (image.has_pixels ? facts.message : "Only features are here: each square is a tile.");
  let map,
    heat = null,
    visited = -1;

  function restyle(changes) {
    Object.assign(look, changes);
    toggle.setAttribute("aria-checked", look.visible);
    slider.value = look.opacity;
    map.setOpacity(look.visible ? look.opacity : 0);
  }

  function visit(rank) {
    visited = rank;
    const row = heat.top[rank];
    map.visit(heat.x[row], heat.y[row], heat.size);
    for (const [at, each] of strip.querySelectorAll("button").entries())
      each.ariaCurrent = at === rank;
  }

  function topTile(row, rank) {
    const [x, y, [width, height]] = [heat.x[row], heat.y[row], heat.size.map(Math.ceil)];
    const picture =
      image.has_pixels &&
      h("img", { src: address("api/slide/patch", { slide, x, y, width, height }), alt: "" });
    return button(
      [picture, h("span.number", formatted(heat.scores[row]))],
      null,
      () => visit(rank),
      { "aria-label": `Top tile ${rank + 1}` },
    );
  }

  async function show(label) {
    let absence = `There is no heatmap of ${label}.`;
    heat = await scores(label).catch((error) => {
      absence = error.message;
    });
    if (!element.isConnected) return; // the next case is open by now
    if (!heat?.x) heat = null;
    [labels.value, visited] = [label, -1];
    map.show(heat);
    fill(key, heat && legend(heat));
    fill(
      strip,
      h("span.caption", "Top tiles", h("kbd", "T")),
      heat?.top.length
        ? heat.top.map(topTile)
        : h("span.faint", heat ? `No tile speaks for ${label}.` : absence),
    );
  }

  const fade = (step) =>
    restyle({ visible: true, opacity: Math.max(0, Math.min(1, look.opacity + step)) });
  const heatKeys = [
    { keys: ["h"], does: "Show or hide the heatmap", run: () => toggle.click() },
    {
      keys: ["[", "]"],
      does: "Fainter or stronger",
      run: (pressed) => fade(pressed === "[" ? -0.1 : 0.1),
      repeats: true,
    },
    {
      keys: ["t"],
      does: "Go to the next top tile",
      run: () => heat?.top.length && visit((visited + 1) % heat.top.length),
    },
  ];
  const mapKeys = [
    {
      keys: ["+", "=", "-"],
      as: ["+", "−"],
      does: "Zoom",
      run: (pressed) => map.zoom(pressed === "-" ? -1 : 1),
      repeats: true,
    },
    { keys: ["0"], does: "Show the whole slide", run: () => map.fit() },
    {
      keys: Object.keys(PANS),
      as: ["Shift ←↑↓→"],
      does: "Move about",
      run: (pressed) => map.pan(...PANS[pressed]),
      repeats: true,
    },
  ];
  fill(
    element,
    names.length > 0 && h(".tools", toggle, labels, h("label.row.faint", "Opacity", slider), key),
    h(".stage", canvas, zooms, remark && h("p.remark", remark)),
    names.length > 0 && strip,
  );
  return {
    show,
    keys: [...(names.length ? heatKeys : []), ...mapKeys],
    open() {
      map = viewer(
        canvas,
        slide,
        image,
        () =>
          element.isConnected && notify("Part of this slide could not be read, and stays blank."),
      );
      restyle({});
    },
    close: () => map.close(),
  };
}
