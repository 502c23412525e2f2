// The pages work without this. It adds the theme switch, filters that apply at once, and following a job.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
});

document.addEventListener("change", (event) => {
  if (event.target.matches(".filters select, .filters [type=checkbox]")) event.target.form.requestSubmit();
});

function readerIsBusy() {
  const typing = document.activeElement.matches("select, input[type=search]");
  return typing || document.hidden || !getSelection().isCollapsed;
}

// Swap in the new content, and keep what the reader had opened, ticked or typed.
function replaceMain(fresh) {
  const main = document.querySelector("main");
  for (const old of main.querySelectorAll("details[id], input[id]")) {
    const twin = fresh.querySelector(`#${CSS.escape(old.id)}`);
    if (twin) for (const state of ["open", "checked", "value"]) if (state in old) twin[state] = old[state];
  }
  main.replaceWith(fresh);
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
      replaceMain(new DOMParser().parseFromString(text, "text/html").querySelector("main"));
    }
    // A large job is asked less often, to leave the processor to its trials.
    pause = Math.max(1500, 5 * (performance.now() - started));
  }
}

document.addEventListener("DOMContentLoaded", follow);
