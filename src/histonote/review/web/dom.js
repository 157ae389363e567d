// Building elements. A string always becomes a text node, so nothing that users bring is markup.

/** `h("a.quiet", {href, onclick}, "text", child)`. Children may be nested, false or null. */
export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = contents[0]?.constructor === Object ? contents.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "boolean" && !name.startsWith("aria-"))
      element.toggleAttribute(name, value);
    else element.setAttribute(name, value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, contents);
}

export function fill(element, ...contents) {
  const fragment = document.createDocumentFragment();
  for (const child of contents.flat(Infinity)) if (child) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** A button that shows the key which does the same. */
export const button = (text, key, onclick, attributes = {}) =>
  h(
    "button",
    { type: "button", onclick, ...attributes },
    text,
    key && h("kbd", { "aria-hidden": true }, key),
  );

export const empty = (title, ...help) =>
  h(
    ".empty",
    h("h2", title),
    help.map((each) => each && h("p", each)),
  );

export function select(name, options, value, onchange) {
  const choices = options.map(([key, text]) =>
    h("option", { value: key, selected: key === value }, text),
  );
  return h(
    "select",
    { "aria-label": name, onchange: (event) => onchange(event.target.value) },
    choices,
  );
}

/** A box that reports its text once typing pauses, or at once when it is left. */
export function searchBox(placeholder, value, onsearch) {
  let timer = null;
  const report = ({ target }) => {
    const isDue = timer !== null && target.isConnected;
    clearTimeout(timer);
    timer = null;
    if (isDue) onsearch(target.value);
  };
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(report, 120, { target });
  };
  return h("input", {
    type: "search",
    placeholder,
    "aria-label": placeholder,
    value,
    spellcheck: "false",
    oninput,
    onblur: report,
  });
}

export function pager({ page, page_rows: size, total }, turn) {
  const last = Math.min(total, (page + 1) * size);
  const range = `${(page * size + 1).toLocaleString()}–${last.toLocaleString()} of ${total.toLocaleString()}`;
  return (
    total > size &&
    h(
      ".pager",
      h("span.faint", range),
      button("‹", null, () => turn(page - 1), { disabled: !page, "aria-label": "Previous page" }),
      button("›", null, () => turn(page + 1), {
        disabled: last === total,
        "aria-label": "Next page",
      }),
    )
  );
}

export function dialog(title, ...contents) {
  const box = h(
    "dialog",
    { "aria-label": title, onclose: () => box.remove() },
    h(
      "header",
      h("h2", title),
      button("Close", "Esc", () => box.close()),
    ),
    contents,
  );
  document.body.append(box);
  box.showModal();
  return box;
}

/** A passing message. One of failure stays until it is dismissed, so that no lost edit goes unseen. */
export function notify(text, { failure = false } = {}) {
  const notices = document.getElementById("notices");
  for (const old of [...notices.children]) {
    if (!old.matches(".failure") || old.firstChild.textContent === text) old.remove();
  }
  const notice = h(
    failure ? ".notice.failure" : ".notice",
    { role: failure ? "alert" : null },
    h("span", text),
    failure && button("Dismiss", null, () => notice.remove()),
  );
  notices.append(notice);
  if (!failure) setTimeout(() => notice.remove(), 4000);
}
