// The zoomable slide, with its scale bar and overview. Positions are level-0 pixels.

import * as L from "../leaflet/leaflet-src.esm.js";
import { address } from "./api.js";
import { fill, h } from "./dom.js";
import { HeatLayer } from "./heat.js";

const ZOOMS = { minZoom: -3, maxZoom: 30 };
const SCALE_BAR_PX = 120,
  PAN_PX = 200,
  VISITED_TILE_PX = 150, // at least, in a low window too, so that its cells can be seen
  LASSO_STEP_PX = 4;

/** `image` is the server's description of the slide. Without pixels, the tiles' outline is shown. */
export function viewer(element, slide, image, { ontrouble, onpoint, ondraw }) {
  const { width, height, full_zoom: fullZoom, tile_px: tileSize } = image;
  const map = L.map(element, {
    ...ZOOMS,
    maxZoom: fullZoom + 2,
    crs: L.CRS.Simple,
    zoomSnap: 0.125,
    wheelPxPerZoomLevel: 90,
    keyboard: false,
    doubleClickZoom: !onpoint,
    boxZoom: !ondraw,
    attributionControl: false,
    zoomControl: false,
    fadeAnimation: false,
  });
  const place = (x, y) => map.unproject([x, y], fullZoom);
  const box = (x, y, across, down) => L.latLngBounds(place(x, y), place(x + across, y + down));
  const bounds = box(0, 0, width, height);
  const grid = { ...ZOOMS, bounds, tileSize, fullZoom };
  const tileAddress = ({ z, x, y }) => address("api/slide/tile", { slide, z, x, y });
  const base = image.has_pixels
    ? L.tileLayer("", { ...grid, minNativeZoom: 0, maxNativeZoom: fullZoom })
    : new HeatLayer({ ...grid, outline: true });
  if (image.has_pixels) base.once("tileerror", ontrouble).getTileUrl = tileAddress;
  const heat = new HeatLayer({
    ...grid,
    className: "heat",
    zIndex: 2,
    overPixels: image.has_pixels,
  });
  const frame = L.rectangle(bounds, { color: "#111", weight: 2, fill: false, interactive: false });
  const marks = L.layerGroup().addTo(map);
  const position = (latlng) => Object.values(map.project(latlng, fullZoom).round());
  const pen = ondraw && lasso(map, (line) => ondraw(line.map(position)));
  if (onpoint) map.on("click", ({ latlng }) => pen.hasDrawn() || onpoint(position(latlng)));
  let isFitted;
  map.on("movestart", () => (isFitted = false));
  function fit() {
    map.fitBounds(bounds, { animate: false, padding: [6, 6] });
    heat.options.wholeZoom = map.getZoom();
    isFitted = true;
  }

  const resizing = new ResizeObserver(() => {
    const wasFitted = isFitted;
    map.invalidateSize({ animate: false });
    if (wasFitted) fit();
  });
  resizing.observe(element);
  fit();
  map
    .setMinZoom(Math.max(ZOOMS.minZoom, map.getZoom() - 1))
    .addLayer(base)
    .addLayer(heat);
  const overlays = [
    scaleBar(map, image),
    image.has_pixels && overview(map, bounds, tileAddress({ z: 0, x: 0, y: 0 })),
  ];
  element.after(...overlays.filter(Boolean));
  map.fire("move");

  return {
    fit,
    zoom: (step) => map.setZoom(map.getZoom() + step, { animate: false }),
    pan: (right, down) => map.panBy([right * PAN_PX, down * PAN_PX]),
    setOpacity: (opacity) => heat.setOpacity(opacity),
    setDrawing: pen?.use,
    /** `tiles` are coloured. `tissue` is drawn in place of a missing image. */
    show(tiles, tissue = tiles) {
      heat.show(tiles);
      if (!image.has_pixels && !base.heat) base.show(tissue);
    },
    showMarks(list, colours) {
      const options = { interactive: false, coordsToLatLng: ([x, y]) => place(x, y) };
      const outline = (geometry, style) => L.geoJSON(geometry, { ...options, style }).addTo(marks);
      marks.clearLayers();
      for (const { geometry } of list) outline(geometry, { color: "#fff", weight: 5, fill: false });
      for (const { name, geometry } of list)
        outline(geometry, { color: colours.get(name), weight: 2.5, fill: false });
    },
    unframe: () => frame.remove(),
    visit(x, y, [across, down], zoom = true) {
      const tile = box(x, y, across, down);
      frame.setBounds(tile).addTo(map);
      const room = Math.max(0, (map.getSize().y / VISITED_TILE_PX - 1) / 2);
      const margin = image.has_pixels ? Math.min(room, onpoint ? 1.5 : 0.6) : 6;
      if (zoom) map.fitBounds(tile.pad(margin), { animate: false, maxZoom: fullZoom + 1 });
    },
    close() {
      resizing.disconnect();
      map.stop().remove();
    },
  };
}

/** While it is in use, dragging draws an outline and does not move the slide. */
function lasso(map, ondraw) {
  const element = map.getContainer();
  const line = L.polygon([], {
    weight: 2,
    dashArray: "4 4",
    fillOpacity: 0.15,
    interactive: false,
  });
  let points = null,
    hasDrawn = false;
  element.addEventListener("pointerdown", (event) => {
    hasDrawn = false;
    if (event.button || !element.matches(".drawing")) return;
    points = [map.mouseEventToLatLng(event)];
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    if (!points) return;
    const last = map.latLngToContainerPoint(points.at(-1));
    if (last.distanceTo(map.mouseEventToContainerPoint(event)) < LASSO_STEP_PX) return;
    points.push(map.mouseEventToLatLng(event));
    line.setLatLngs(points).addTo(map);
  });
  element.addEventListener("lostpointercapture", () => {
    hasDrawn = points?.length > 2;
    if (hasDrawn) ondraw(points);
    points = null;
    line.remove();
  });
  return {
    hasDrawn: () => hasDrawn || points?.length > 2,
    use(drawing, color) {
      element.classList.toggle("drawing", drawing);
      map.dragging[drawing ? "disable" : "enable"]();
      line.setStyle({ color });
    },
  };
}

function scaleBar(map, { mpp, full_zoom: fullZoom }) {
  const bar = h(".scale-bar");
  map.on("move", () => {
    const perScreenPixel = (mpp ?? 1) * 2 ** (fullZoom - map.getZoom());
    const decade = 10 ** Math.floor(Math.log10(SCALE_BAR_PX * perScreenPixel));
    const length = [5, 2, 1]
      .map((step) => step * decade)
      .find((each) => each <= SCALE_BAR_PX * perScreenPixel);
    bar.style.width = `${length / perScreenPixel}px`;
    fill(bar, !mpp ? `${length} px` : length >= 1000 ? `${length / 1000} mm` : `${length} µm`);
  });
  return bar;
}

/** The whole slide in small, with the part in view. It appears once that is not all of it. */
function overview(map, bounds, src) {
  const [across, down] = [bounds.getEast(), bounds.getSouth()];
  const onclick = ({ offsetX, offsetY, target }) =>
    map.panTo([(offsetY / target.height) * down, (offsetX / target.width) * across], {
      animate: false,
    });
  const part = h(".part");
  const element = h(
    ".overview",
    h("img", { src, alt: "Overview", draggable: "false", onclick }),
    part,
  );
  map.on("move", () => {
    const view = map.getBounds();
    const [left, right] = [view.getWest() / across, 1 - view.getEast() / across];
    const [top, bottom] = [view.getNorth() / down, 1 - view.getSouth() / down];
    part.style.inset = [top, right, bottom, left]
      .map((gap) => `${Math.max(0, gap) * 100}%`)
      .join(" ");
    element.hidden = Math.max(top, right, bottom, left) < 0.01;
  });
  return element;
}
