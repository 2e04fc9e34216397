// Builds elements. Text only ever becomes a text node, so no name can turn into markup.

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const byId = (id) => document.getElementById(id);
export const count = (number) => number.toLocaleString("en");
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const tag = (text, style = "plain") => h(`span.tag.${style}`, {}, text);

const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc", Backspace: "⌫" };

// With a Korean or Russian layout a key's character is not Latin, and its place on the keyboard counts.
export function keyOf(event) {
  const place = /^(?:Key|Digit|Numpad)(\w)$/.exec(event.code)?.[1];
  if (/^[a-z]$/i.test(event.key)) return event.key.toUpperCase();
  if (event.key === " ") return "Space";
  return KEY_NAMES[event.key] ?? (place && !"+-=".includes(event.key) ? place : event.key);
}

// An action has `keys`, of which the first is shown, a `label` unless it is not listed, and `run`.
export function actionButton({ keys, label, run, style = "plain", disabled = false }) {
  const attributes = { onclick: run, disabled, "aria-keyshortcuts": keys[0] };
  return h(`button.${style}`, attributes, h("kbd", {}, keys[0]), h("span", {}, label));
}

export function heading(title, item, ...tags) {
  const mine = item.mine && tag(`✓ Your answer: ${item.mine.answer}`, "good");
  const others = item.others.map(([rater, vote]) => tag(`${rater}: ${vote}`));
  return h("div.heading", {}, h("h1", {}, title), tags, mine, others);
}

export function fileName({ image, split, label }) {
  const text = [split, label, image].filter(Boolean).join(" · ");
  return h("span.file", { title: text }, text);
}

export function message(title, ...paragraphs) {
  return h("div.message", {}, h("h1", {}, title), paragraphs.filter(Boolean).map((text) => h("p", {}, text)));
}
