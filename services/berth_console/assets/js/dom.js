// Builds elements. Strings only ever become text nodes, so nothing from the cluster can be markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `selector` is a tag with classes, such as "p.quiet". `style` is an object, and `on…` are listeners. */
export function h(selector, { style = {}, ...attributes } = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/** Replaces the children if they differ. A live update must not take the focus or the scroll position away. */
export function fill(parent, ...children) {
  const next = parent.cloneNode(false);
  next.append(...present(children));
  if (next.isEqualNode(parent)) return;
  const refocus = parent.contains(document.activeElement) && parent !== document.activeElement && bookmark(parent);
  parent.replaceChildren(...next.childNodes);
  if (refocus) refocus({ preventScroll: true });
}

/** Returns a function that focuses the control which now has the focus, or its like once `parent` is filled anew. */
export function bookmark(parent) {
  const controls = () => [...parent.querySelectorAll("a, button, select")];
  const [index, label] = [controls().indexOf(document.activeElement), document.activeElement.textContent];
  return (options) => {
    const now = controls();
    const alike = [now[index], ...now].find((each) => each?.textContent === label);
    (alike ?? now[index] ?? now.at(-1) ?? parent).focus(options);
  };
}
