// Builds elements. Strings only ever become text nodes, so nothing a model says can be markup.

/** `el("a.row", {href}, "text", child)`. Children that are null or false are left out. */
export function el(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

/** Fills the main pane from a template, and gives its root and its elements by `data-part`. */
export function show(template) {
  const root = document.getElementById(template).content.firstElementChild.cloneNode(true);
  document.querySelector("main").replaceChildren(root);
  const parts = [...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]);
  return { root, ...Object.fromEntries(parts) };
}

export function setStatus(badge, status) {
  badge.dataset.status = status;
  setText(badge, status.replace("_", " "));
  return badge;
}

/** Writing the same text again would clear a selection, and make a screen reader repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const badge = (status) => setStatus(el("span.badge"), status);

export const linkTo = (id) => `#/runs/${encodeURIComponent(id)}`;

export const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export function duration(from, to) {
  const seconds = Math.max(0, (new Date(to) - new Date(from)) / 1000);
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Runs `action` with `control` disabled, so a double click acts once. Shows what went wrong. */
export async function attempt(control, problem, action) {
  if (control.disabled) return;
  control.disabled = true;
  problem.textContent = "";
  try {
    await action();
  } catch (error) {
    problem.textContent = error.message;
  } finally {
    control.disabled = false;
  }
}

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

export async function untilVisible() {
  while (document.hidden) {
    await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
  }
}
