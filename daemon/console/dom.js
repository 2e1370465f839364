// Builds elements, and brings the page up to date in place, so that focus, selection and scrolling survive.
// Nothing here parses markup: a string is only ever a text node or an attribute's value.

/** `h("td.number", {title: "…"}, "12.50")`. The attributes may be left out. Null and false stand for nothing. */
export const h = (name, ...rest) => build("http://www.w3.org/1999/xhtml", name, rest);
export const svg = (name, ...rest) => build("http://www.w3.org/2000/svg", name, rest);

const isNothing = (value) => value === null || value === undefined || value === false;

function build(namespace, name, rest) {
  const [tag, ...classes] = name.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const element = document.createElementNS(namespace, tag);
  element.handlers = {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = element.handlers[key] = value;
    else if (!isNothing(value)) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  for (const child of nodes(rest)) element.append(child);
  return element;
}

function nodes(children) {
  const given = [children].flat(Infinity);
  // An empty text keeps the place of a child that comes and goes, so that those after it are not replaced.
  return given.map((child) => (child instanceof Node ? child : new Text(isNothing(child) ? "" : String(child))));
}

/** Make a parent's children like these. One whose `data-key` differs is replaced, and others are changed in place. */
export function patch(parent, children) {
  const wanted = nodes(children);
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName || old.dataset?.key !== fresh.dataset?.key) old.replaceWith(fresh);
    else if (old instanceof Element) renew(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function renew(old, fresh) {
  const oldValue = old.defaultValue;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name in { ...old.handlers, ...fresh.handlers }) old[name] = fresh.handlers[name] ?? null;
  old.handlers = fresh.handlers;
  patch(old, [...fresh.childNodes]);
  // What was typed stays, unless the page has given the field another value.
  if (old.defaultValue !== oldValue) old.value = old.defaultValue;
  if (old.type === "checkbox") old.checked = old.defaultChecked;
  if (old.nodeName === "OPTION" && old.selected !== old.defaultSelected) old.selected = old.defaultSelected;
}
