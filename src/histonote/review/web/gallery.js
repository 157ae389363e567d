// The gallery: every slide's thumbnail, with its quality or why it failed.

import { address, get, latestOnly } from "./api.js";
import { button, empty, fill, h, pager, searchBox } from "./dom.js";
import { holdKeysFor } from "./keys.js";
import { changeList } from "./queue.js";
import { area, concerns, counted, percent } from "./words.js";

export const tissueAddress = (slide, tile) =>
  address("#/tissue", { slide, x: tile?.x, y: tile?.y });

export async function galleryView(session, query) {
  let selection = query;
  let found = await get("gallery", selection);
  const load = latestOnly(() => holdKeysFor(get("gallery", selection)));
  const [chips, body, footer] = [h(".chips"), h(".gallery"), h("footer")];
  const search = searchBox("Slide or patient", selection.search, (search) => change({ search }));
  const pictures = new Map(); // kept, so that a card which is drawn again does not flicker

  async function change(changes) {
    selection = { ...selection, page: "", ...changes };
    changeList("slides", selection);
    found = await load();
    draw();
    body.scrollTop = 0;
  }

  function picture({ slide_id: slide, has_pixels: hasPixels }) {
    const src = address("api/slide/thumbnail", { slide });
    const onerror = ({ target }) => target.replaceWith("No picture");
    const image = hasPixels
      ? h("img", { src, alt: "", loading: "lazy", onerror })
      : "Features only";
    return pictures.get(slide) ?? pictures.set(slide, h(".thumbnail", image)).get(slide);
  }

  const card = (slide) =>
    h(
      "a.card",
      { href: tissueAddress(slide.slide_id), "data-slide": slide.slide_id },
      picture(slide),
      h("h2", { title: slide.slide_id }, slide.slide_id),
      slide.patient_id && h("p.faint", `Patient ${slide.patient_id}`),
      quality(slide),
    );

  function draw() {
    const focused = document.activeElement.dataset.slide;
    const chip = (text, count, only) =>
      button(
        [text, h("span.count", count.toLocaleString())],
        null,
        () => change({ concerns: only }),
        {
          "aria-pressed": (selection.concerns ?? "") === only,
        },
      );
    fill(
      chips,
      chip("All", found.counts.all, ""),
      chip("Check quality", found.counts.concerns, "1"),
    );
    fill(body, found.rows.length ? found.rows.map(card) : empty("No slide matches"));
    fill(
      footer,
      h("span.faint", "Open a slide to find similar tissue, and to teach classes by pointing."),
      pager(found, (page) => change({ page })),
    );
    [...body.children].find((each) => focused && each.dataset.slide === focused)?.focus();
  }

  function move(step) {
    const cards = [...body.querySelectorAll("a")];
    cards[
      Math.max(0, Math.min(cards.length - 1, cards.indexOf(document.activeElement) + step))
    ]?.focus();
  }

  draw();
  return {
    title: "Slides",
    element: h(".worklist", h(".filters", chips, search), body, footer),
    async refresh() {
      found = await load();
      draw();
    },
    keys: [
      {
        keys: ["ArrowRight", "ArrowDown", "j"],
        does: "Next slide",
        run: () => move(1),
        repeats: true,
      },
      {
        keys: ["ArrowLeft", "ArrowUp", "k"],
        does: "Previous slide",
        run: () => move(-1),
        repeats: true,
      },
      {
        keys: ["Enter"],
        does: "Open the chosen slide, or the first",
        run: () => (body.querySelector("a:focus") ?? body.querySelector("a"))?.click(),
      },
      { keys: ["/"], does: "Search", run: () => search.focus() },
    ],
  };
}

function quality(slide) {
  if (slide.concerns.includes("failed"))
    return [h("p", concerns(slide)), h("p.footnote.cause", slide.message || slide.status)];
  if (!slide.has_bag) return h("p.faint", "Not extracted yet");
  const figure = (name, value) => h("div", h("dt", name), h("dd", value));
  const stain = { he: "H&E", other: "Other" }[slide.stain];
  return [
    h(
      "dl.quality",
      slide.tissue_mm2 !== null && figure("Tissue", area(slide.tissue_mm2)),
      stain && figure("Stain", stain),
      slide.blur_share !== null && figure("Blur", percent(100 * slide.blur_share)),
      slide.ink_share !== null && figure("Ink", percent(100 * slide.ink_share)),
      slide.tissue_mm2 === null &&
        slide.tiles !== null &&
        figure("Tissue", counted(slide.tiles, "tile")),
    ),
    slide.concerns.length > 0 && h("p", { title: slide.message }, concerns(slide)),
  ];
}
