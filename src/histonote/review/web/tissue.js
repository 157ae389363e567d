// One slide's tissue: finding similar tiles, and teaching classes by pointing at examples.

import { get, latestOnly } from "./api.js";
import { slideBar } from "./case.js";
import { classesPane } from "./classes.js";
import { clusterCount } from "./clusters.js";
import { button, empty, fill, h, notify } from "./dom.js";
import { tissueAddress } from "./gallery.js";
import { navigate } from "./keys.js";
import { centre, className, legendOf, markEdits, patch, swatch } from "./marks.js";
import { listAround } from "./queue.js";
import { stage } from "./stage.js";
import { concerns, percent } from "./words.js";

const TOOLS = [
  ["l", "look", "Look", "Click a tile to find similar ones"],
  ["m", "mark", "Mark", "Click tiles to mark them"],
  ["d", "draw", "Draw", "Draw around tissue to mark it"],
  ["e", "erase", "Erase", "Click or draw to remove marks"],
];
// Kept from slide to slide, so that following a list of tiles does not interrupt the work.
const kept = {
  tool: "look",
  chosen: null,
  overlay: null,
  strip: "unsure",
  similar: null,
  unsure: null,
};

export async function tissueView(session, { slide, x, y }) {
  let [image, state, list, overlay] = await Promise.all([
    get("slide", { slide }),
    get("regions"),
    listAround(slide, session.run.blind),
    get("regions/slide", { slide }).catch(() => null), // `reload` then gives the cause
  ]);
  const bar = slideBar({
    facts: image,
    ...list,
    view: "tissue",
    status: concerns(image),
    addressOf: tissueAddress,
  });
  if (!image.width) {
    const cause =
      image.trouble ?? (image.message || "It has neither an image nor tiles with positions.");
    const element = h(
      ".case",
      bar.element,
      h("section.slide", empty("This slide cannot be shown", cause)),
    );
    return { title: "Slide", element, keys: bar.keys };
  }

  const [tools, overlays, strip, legend] = [
    h(".segments"),
    h(".segments"),
    h(".strip"),
    h(".cluster-legend"),
  ];
  const picture = stage(slide, image, { onpoint, ondraw });
  const edits = markEdits(session, () => state, update);
  const panel = classesPane(session, slide, edits, { choose, reload });
  const [loadOverlay, loadUnsure, loadClusters, loadSimilar] = [
    () => get("regions/slide", { slide }),
    () => get("regions/unsure"),
    () =>
      Promise.all([
        get("clusters/slide", { slide, count: clusterCount() }),
        get("clusters", { count: clusterCount() }),
      ]),
    (place) => get("similar", place),
  ].map(latestOnly);
  let framed = null,
    files = null;
  const chosen = (wanted = kept.chosen) =>
    state.classes.find(({ name }) => name.toLowerCase() === wanted?.toLowerCase()) ??
    state.classes[0];
  const shownOverlay = () => kept.overlay ?? (state.classes.length ? "classes" : "clusters");
  const trouble = (error) => picture.remark(error.message);

  function update(answer) {
    state = answer;
    draw();
    reload(); // not awaited: the next mark need not wait for the picture
  }

  async function reload() {
    if (!image.has_tiles)
      return picture.remark(
        image.status ? image.message : "This slide is waiting for its features.",
      );
    overlay = await loadOverlay().catch(trouble);
    if (picture.element.isConnected) await show();
  }

  async function show() {
    draw();
    paint();
    kept.unsure = state.learned ? await loadUnsure().catch(() => []) : null;
    drawStrip();
    await panel.refresh();
  }

  async function paint() {
    const colours = new Map(legendOf(state).map(({ name, colour }) => [name, colour]));
    picture.map().showMarks(overlay?.marks ?? [], colours);
    if (shownOverlay() === "classes") {
      fill(legend);
      const colour = (at) => colours.get(overlay.names[overlay.classes[at]]) ?? "transparent";
      return picture.map().show(overlay?.classes && { ...overlay, colour }, overlay);
    }
    const [grid, sheets] = (image.has_tiles && (await loadClusters().catch(trouble))) || [];
    if (!grid || !picture.element.isConnected || shownOverlay() !== "clusters") return;
    picture.map().show({ ...grid, colour: (at) => sheets[grid.classes[at]].colour }, grid);
    fill(
      legend,
      h("a", { href: "#/clusters" }, "Clusters"),
      sheets.map(({ colour }, at) => h("span", swatch(colour), String(at + 1))),
    );
  }

  function draw() {
    fill(
      tools,
      TOOLS.map(([key, tool, text, title]) =>
        button(
          [
            ["mark", "draw"].includes(tool) &&
              tool === kept.tool &&
              chosen() &&
              swatch(chosen().colour),
            text,
          ],
          key.toUpperCase(),
          () => use(tool),
          { title, "aria-pressed": tool === kept.tool },
        ),
      ),
    );
    fill(
      overlays,
      [
        ["classes", "Classes"],
        ["clusters", "Clusters"],
      ].map(([name, text]) =>
        button(text, null, () => showOverlay(name), { "aria-pressed": name === shownOverlay() }),
      ),
    );
    picture
      .map()
      .setDrawing(
        ["draw", "erase"].includes(kept.tool),
        kept.tool === "erase" ? "#111" : chosen()?.colour,
      );
    panel.draw(state, overlay, kept.tool === "erase" ? null : chosen()?.name);
    drawStrip();
  }

  function use(tool) {
    if (["mark", "draw"].includes(tool) && !chosen()) {
      notify("Add a class first.");
      return panel.focus();
    }
    kept.tool = tool;
    draw();
  }

  function showOverlay(name) {
    kept.overlay = name;
    picture.reveal();
    draw();
    paint();
  }

  function choose(name) {
    kept.chosen = name;
    if (kept.tool !== "draw") kept.tool = "mark";
    showOverlay("classes");
  }

  /** The class is looked up when the mark's turn comes, as it may have been added a moment ago. */
  const markAs = (strokes, wanted = kept.chosen) => edits.mark(() => chosen(wanted)?.name, strokes);
  const stroke = (points) =>
    kept.tool === "erase"
      ? edits.mark(() => null, [{ slide, points }])
      : markAs([{ slide, points }]);

  function ondraw(points) {
    if (kept.tool !== "look") stroke(points);
  }

  function onpoint([x, y]) {
    const [width, height] = overlay?.size ?? [];
    const holds = (left, at) =>
      x >= left && x <= left + width && y >= overlay.y[at] && y <= overlay.y[at] + height;
    if (overlay && !overlay.x.some(holds)) return notify("There is no tile of tissue there.");
    if (kept.tool === "look") findSimilar({ slide, x: Math.round(x), y: Math.round(y) });
    else ondraw([[x, y]]);
  }

  async function findSimilar(place) {
    do {
      kept.similar = await loadSimilar(place);
      if (!picture.element.isConnected) return;
      if (kept.strip !== "here") kept.strip = kept.similar.elsewhere.length ? "elsewhere" : "here";
      frame(kept.similar.tile, false);
    } while (kept.similar.searched < kept.similar.slides);
  }

  function frame(tile, zoom) {
    if (tile.slide !== slide) return navigate(tissueAddress(tile.slide, tile));
    framed = tile;
    picture.map().visit(tile.x, tile.y, [tile.width, tile.height], zoom);
    drawStrip();
  }

  const offered = () => (kept.strip === "unsure" ? kept.unsure : kept.similar?.[kept.strip]) ?? [];
  const isFramed = (tile) => ["slide", "x", "y"].every((key) => tile[key] === framed?.[key]);
  const [tabs, tiles] = [h(".strip-tabs"), h(".top-tiles")];
  const pictures = new Map(); // kept, so that the strip does not flicker when it is drawn again

  function drawStrip() {
    const { searched, slides } = kept.similar ?? {};
    const tab = (name, text) =>
      button(text, null, () => ((kept.strip = name), drawStrip()), {
        "aria-pressed": kept.strip === name,
      });
    fill(
      tabs,
      tab("unsure", "Least sure"),
      tab("here", "Similar on the same slide"),
      tab("elsewhere", "Similar on other slides"),
      h(
        "span.faint",
        searched < slides
          ? `Searched ${searched} of ${slides} slides…`
          : [h("kbd", "T"), " next tile  ", h("kbd", "Enter"), " mark it"],
      ),
    );
    const query = kept.strip !== "unsure" && kept.similar?.tile;
    const hint =
      kept.strip !== "unsure"
        ? query
          ? "There is no other tile."
          : "Choose Look, and click a tile."
        : !state.learned
          ? "Once two classes have examples, the tiles that are hardest to call are offered here. With Look, click any tile to find its like."
          : kept.unsure
            ? "No unmarked tile is in doubt."
            : "Looking for the tiles that are hardest to call…";
    fill(
      tiles,
      query && offer(query, "query"),
      offered().length ? offered().map((tile) => offer(tile)) : h("span.faint", hint),
    );
  }

  function offer(tile, kind) {
    const key = JSON.stringify([tile.slide, tile.x, tile.y]);
    const image = pictures.get(key) ?? pictures.set(key, patch(tile)).get(key);
    const called = legendOf(state).find(({ name }) => name === tile.name);
    const caption = kind
      ? "Chosen"
      : called
        ? [swatch(called.colour), h("span", className(called.name))]
        : h("span", `${percent(Math.max(0, 100 * tile.similarity))} alike`);
    return h(
      ".offer",
      { class: kind },
      button([image, h("span.under", caption)], null, () => frame(tile, true), {
        title: `Go to this tile on ${tile.slide}`,
        "aria-current": isFramed(tile),
      }),
      chosen() &&
        button("+", null, () => markAs([centre(tile)]), {
          class: "add",
          title: `Mark as ${chosen().name}`,
          "aria-label": `Mark as ${chosen().name}`,
          style: { borderColor: chosen().colour },
        }),
    );
  }

  const nextOffer = () =>
    offered().length &&
    frame(offered()[(offered().findIndex(isFramed) + 1) % offered().length], true);
  const digits = Array.from("123456789");
  return {
    title: "Slide",
    element: h(
      ".case.tissue",
      bar.element,
      h(
        "section.slide",
        h(".tools", tools, h(".row", picture.toggle("Overlay"), overlays, picture.slider)),
        picture.element,
        fill(strip, tabs, tiles),
      ),
      panel.element,
    ),
    open() {
      picture.element.append(legend);
      drawStrip(); // first, so that the slide is fitted to the room that is left
      picture.open();
      if (!chosen()) kept.tool = "look";
      if (!overlay) return (draw(), reload());
      show();
      const [width, height] = overlay.size;
      if (x) frame({ slide, x: Number(x), y: Number(y), width, height }, true);
    },
    close: picture.close,
    async refresh(now) {
      const changed =
        now.files !== (files ?? now.files) || now.marks !== state.revision || !image.has_tiles;
      files = now.files;
      if (!changed) return;
      if (!image.has_tiles && (image = await get("slide", { slide })).has_tiles)
        picture.remark(null);
      update(await get("regions"));
    },
    keys: [
      ...bar.keys,
      {
        keys: digits,
        as: ["1–9"],
        does: "Choose a class to mark",
        run: (key) => state.classes[key - 1] && choose(state.classes[key - 1].name),
      },
      ...TOOLS.map(([key, tool, , does]) => ({ keys: [key], does, run: () => use(tool) })),
      { keys: ["a"], does: "Add a class", run: panel.focus },
      { keys: ["t"], does: "Go to the next tile of the strip", run: nextOffer },
      {
        keys: ["Enter"],
        does: "Mark the framed tile as the chosen class",
        run: () => framed && chosen() && markAs([centre(framed)]),
      },
      { keys: ["z"], does: "Undo the last mark", run: edits.undo },
      {
        keys: ["c"],
        does: "Switch between classes and clusters",
        run: () => showOverlay(shownOverlay() === "classes" ? "clusters" : "classes"),
      },
      ...picture.overlayKeys,
      ...picture.keys,
    ],
  };
}
