// The pages work without this. It adds the theme switch, filters that apply at once, and following a job.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches(".filters select, .filters [type=checkbox]")) return;
  target.form.requestSubmit(target.closest(".filters").querySelector("button"));
});

// Back shows a page's controls as the reader left them, which is as they were set for the next page.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector("#filters")?.reset());

// The log of a running trial opens at its end, where it is then followed.
document.addEventListener("click", ({ target }) => {
  const file = target.closest("main[data-live] details[id^='file-'] > summary")?.parentElement;
  if (file) requestAnimationFrame(() => file.querySelector("pre").scrollTo(0, 1e9));
});

const readerIsBusy = () => document.hidden || !getSelection().isCollapsed;
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 4;
const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;

// Make `old` like `fresh` in place, so that what the reader opened, typed or selected stays as it is.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = fresh.data);
  // Only the ends of a long log are shown. It is held still for a reader who has scrolled back in it.
  const scrolledBack = old.matches("main[data-live] pre") && old.scrollTop && !isAtEnd(old);
  if (scrolledBack && !fresh.textContent.startsWith(old.textContent)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const unused = Map.groupBy(old.childNodes, keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const twin = unused.get(keyOf(child))?.shift();
    if (twin) update(twin, child);
    return twin ?? child;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const child of children) {
    // A node with an id stays where it is, and the others are put around it.
    if (child === next || (child.id && child.parentNode === old && next && follows(child, next))) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

const follows = (node, other) => other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;

function updateMain(fresh) {
  const main = document.querySelector("main");
  const focused = document.activeElement;
  const boxes = [...main.querySelectorAll("pre, .scroll")].filter((box) => box.checkVisibility());
  const places = boxes.map((box) => [box.scrollLeft, box.matches("pre") && isAtEnd(box) ? 1e9 : box.scrollTop]);
  update(main, fresh);
  boxes.forEach((box, index) => box.scrollTo(...places[index]));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

async function follow() {
  let shown = "";
  let pause = 1500;
  while (document.querySelector("main[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (readerIsBusy()) continue;
    const started = performance.now();
    const reply = await fetch(location.href).catch(() => null);
    const text = reply?.ok ? await reply.text().catch(() => "") : "";
    document.querySelector("#offline").hidden = Boolean(reply);
    if (text && text !== shown && !readerIsBusy()) {
      shown = text;
      updateMain(new DOMParser().parseFromString(text, "text/html").querySelector("main"));
    }
    // A large job is asked less often, to leave the processor to its trials.
    pause = Math.max(1500, 5 * (performance.now() - started));
  }
}

document.addEventListener("DOMContentLoaded", follow);
