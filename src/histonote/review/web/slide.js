// The slide's side of a case: the viewer, the chosen label's heatmap, and its top tiles.

import { get, latestOnly } from "./api.js";
import { button, empty, fill, h, select } from "./dom.js";
import { coloured, formatted, legend, profile } from "./heat.js";
import { patch } from "./marks.js";
import { stage } from "./stage.js";
import { counted, title } from "./words.js";

export function slidePane(facts, image, choose) {
  const element = h("section.slide", { "aria-label": "Slide" });
  const outputs = Object.keys(facts.outcome?.scores ?? {});
  const names = [...outputs, ...facts.labels.filter(({ model }) => model).map(({ name }) => name)];
  const scores = latestOnly(async (label) =>
    names.includes(label) ? get("slide/heatmap", { slide: facts.slide_id, label }) : null,
  );
  // The heatmap of an outcome does not follow the label that is chosen for correcting.
  const pane = image.width
    ? withMap(
        element,
        facts,
        image,
        names,
        scores,
        outputs.length ? (name) => pane.show(name) : choose,
      )
    : withoutMap(element, facts, image, scores);
  return {
    element,
    hasMap: Boolean(image.width),
    keys: pane.keys ?? [],
    show: outputs.length ? () => {} : pane.show,
    open() {
      pane.open?.();
      if (outputs.length) pane.show(outputs[0]);
    },
    close: pane.close,
  };
}

function withoutMap(element, facts, image, scores) {
  const absence =
    facts.group === "failed"
      ? ["This slide could not be used", facts.message]
      : ["No image", image.trouble ?? "Only this slide's features are here."];
  const chart = (label, heat) => [
    h(
      "header",
      h("h2", `Tiles: ${title(label)}`),
      h("span.faint", counted(heat.scores.length, "tile")),
      legend(heat),
    ),
    profile(heat),
    h(
      "p.footnote",
      heat.top.length ? "Top rows of the bag: " : `No tile speaks for ${title(label)}.`,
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
  const [key, strip] = [h("span"), h(image.has_pixels ? ".top-tiles" : ".top-tiles.plain")];
  const labels = select(
    "Heatmap of",
    names.map((name) => [name, title(name)]),
    names[0],
    choose,
  );
  const picture = stage(slide, image);
  let heat = null,
    visited = -1;

  function visit(rank) {
    visited = rank;
    const row = heat.top[rank];
    picture.map().visit(heat.x[row], heat.y[row], heat.size);
    for (const [at, each] of strip.querySelectorAll("button").entries())
      each.ariaCurrent = at === rank;
  }

  function topTile(row, rank) {
    const [x, y, [width, height]] = [heat.x[row], heat.y[row], heat.size.map(Math.ceil)];
    return button(
      [
        image.has_pixels && patch({ slide, x, y, width, height }),
        h("span.number", formatted(heat.scores[row])),
      ],
      null,
      () => visit(rank),
      { "aria-label": `Top tile ${rank + 1}`, title: "How much this tile adds to the score" },
    );
  }

  async function show(label) {
    let absence = `There is no heatmap of ${title(label)}.`;
    heat = await scores(label).catch((error) => {
      absence = error.message;
    });
    if (!element.isConnected) return; // the next case is open by now
    if (!heat?.x) heat = null;
    [labels.value, visited] = [label, -1];
    picture.map().unframe();
    picture.map().show(heat && coloured(heat));
    fill(key, heat && legend(heat));
    fill(
      strip,
      h("span.caption", "Top tiles", h("kbd", "T")),
      heat?.top.length
        ? heat.top.map(topTile)
        : h("span.faint", heat ? `No tile speaks for ${title(label)}.` : absence),
    );
  }

  const nextTile = {
    keys: ["t"],
    does: "Go to the next top tile",
    run: () => heat?.top.length && visit((visited + 1) % heat.top.length),
  };
  fill(
    element,
    names.length > 0 && h(".tools", picture.toggle("Heatmap"), labels, picture.slider, key),
    picture.element,
    names.length > 0 && strip,
  );
  const keys = [...(names.length ? [...picture.overlayKeys, nextTile] : []), ...picture.keys];
  return { show, keys, open: picture.open, close: picture.close };
}
