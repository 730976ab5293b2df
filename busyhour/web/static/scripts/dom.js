// DOM helpers. Text is inserted only as text nodes, so an id cannot become markup.

export const byId = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function createSvgElement(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children.filter(Boolean));
  return node;
}

export const span = (className, ...children) => createElement("span", { className }, ...children);
export const hint = (text) => createElement("p", { className: "hint" }, text);
export const tag = (tone, text) => span(`tag ${tone}`, text);

/** `key` identifies the button, so that `replaceChildren` can restore its focus. */
export const button = (key, properties, ...children) =>
  createElement("button", { value: key, ...properties }, ...children);
export const link = (text, onclick) => button(text, { className: "link", dir: "auto", onclick }, text);

/** Replace a node's children. The keyboard's focus stays with its button, wherever that moves. */
export function replaceChildren(id, children) {
  const parent = byId(id);
  const focused = parent.querySelector(":focus");
  parent.replaceChildren(...children.filter(Boolean));
  if (!focused) return;
  const same = [...parent.querySelectorAll("button")].find(({ value }) => value === focused.value);
  parent.tabIndex = -1;
  (same ?? parent).focus({ preventScroll: true });
}

/** Scroll to a node, unless it is already mostly visible. */
export function scrollIfHidden(node) {
  const { top, height } = node.getBoundingClientRect();
  if (top < -height / 4 || top > innerHeight / 2) node.scrollIntoView();
}

/** `choices` are [value, label] pairs. */
export function showTabButtons(id, choices, chosen, choose) {
  const tab = ([value, label]) =>
    button(value, { ariaPressed: value === chosen, onclick: () => choose(value) }, label);
  replaceChildren(id, choices.map(tab));
}

/** Fill a select element. It is hidden if it has fewer than two values. */
export function showOptions(id, values, chosen) {
  const select = byId(id);
  select.hidden = values.length < 2;
  if (document.activeElement === select) return;
  const option = (value) => createElement("option", { value, selected: value === chosen }, value);
  replaceChildren(id, values.map(option));
}

/** `pairs` are [name, value]. */
export function showFields(id, pairs) {
  const createField = ([name, value]) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value));
  replaceChildren(id, pairs.filter(Boolean).map(createField));
}
