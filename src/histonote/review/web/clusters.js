// Kinds of tissue across all the slides, each as a sheet of typical tiles that can be given a class.

import { get, latestOnly, saved } from "./api.js";
import { button, empty, fill, h, notify, select } from "./dom.js";
import { tissueAddress } from "./gallery.js";
import { centre, markEdits, patch, swatch } from "./marks.js";
import { counted, percent } from "./words.js";

const COUNTS = ["4", "6", "8", "12"];
let count = "6";
export const clusterCount = () => count;

export async function clustersView(session) {
  let state = await get("regions"),
    shown = null;
  const [body, names] = [h(".sheets"), h("datalist", { id: "classes" })];
  const edits = markEdits(session, () => state, update);
  const load = latestOnly(() => get("clusters", { count }));
  const undo = button("Undo", "Z", edits.undo);

  function update(answer) {
    state = answer;
    undo.disabled = !state.last;
    fill(
      names,
      state.classes.map(({ name }) => h("option", { value: name })),
    );
  }

  async function draw() {
    const sheets = await load().catch((error) => error);
    if (shown === (shown = JSON.stringify(sheets))) return;
    fill(
      body,
      sheets instanceof Error ? empty("No clusters yet", sheets.message) : sheets.map(sheet),
    );
  }

  function sheet({ colour, share, slides, tiles }, at) {
    const wanted = new Set(tiles);
    const [input, done] = [
      h("input", {
        type: "text",
        list: "classes",
        required: true,
        maxlength: 100,
        placeholder: "Name it",
        spellcheck: "false",
        "aria-label": `Class of cluster ${at + 1}`,
      }),
      h("p.footnote"),
    ];
    async function onsubmit(event) {
      event.preventDefault();
      if (!wanted.size) return notify("Every tile of this cluster is left out.");
      const [name, before] = [input.value.trim(), state.revision];
      input.blur();
      edits.mark(() => name, [...wanted].map(centre));
      await saved();
      if (state.revision !== before)
        fill(done, `✓ ${counted(wanted.size, "tile")} marked as ${name}.`);
    }
    const tile = (place) => {
      const leaveOut = ({ currentTarget }) => {
        if (!wanted.delete(place)) wanted.add(place);
        currentTarget.ariaPressed = !wanted.has(place);
      };
      return h(
        ".offer",
        h("a", { href: tissueAddress(place.slide, place), title: place.slide }, patch(place)),
        button("×", null, leaveOut, {
          class: "add",
          title: "Leave this tile out",
          "aria-label": "Leave this tile out",
          "aria-pressed": false,
        }),
      );
    };
    return h(
      "section.sheet",
      h(
        "header",
        h("h2", swatch(colour), `Cluster ${at + 1}`),
        h("p.faint", `${percent(100 * share)} of the tiles, on ${counted(slides, "slide")}`),
        h("form.row", { onsubmit }, input, h("button", "Mark")),
        done,
      ),
      h(".tiles", tiles.map(tile)),
    );
  }

  update(state);
  await draw();
  const hint =
    "Tiles that look alike to the encoder. Naming a cluster marks the tiles shown as examples of that class.";
  const counts = COUNTS.map((each) => [each, `${each} clusters`]);
  return {
    title: "Clusters",
    element: h(
      ".worklist",
      h(
        ".filters",
        h("span.faint.grows", hint),
        undo,
        select("Clusters", counts, count, (chosen) => ((count = chosen), draw())),
      ),
      body,
      names,
    ),
    async refresh() {
      update(await get("regions"));
      if (!body.contains(document.activeElement)) await draw();
    },
    keys: [{ keys: ["z"], does: "Undo the last mark", run: edits.undo }],
  };
}
