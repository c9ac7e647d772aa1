// Everything is built from nodes and text. No string is ever parsed as HTML, and the page's policy forbids it.

const SVG_TAGS = new Set(["svg", "path", "rect"]);

/** `h("a.button.primary", {href, onclick}, "text", node, [more])`. Empty children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const drawnFrom = new WeakMap();

/** One child for each item. A child whose item is unchanged stays, with its focus, selection and typed text. */
export function sync(container, items, draw) {
  const known = new Map([...container.children].map((child) => [drawnFrom.get(child), child]));
  const wanted = items.map((item) => {
    const text = JSON.stringify(item);
    const child = known.get(text) ?? draw(item);
    known.delete(text);
    drawnFrom.set(child, text);
    return child;
  });
  const kept = new Set(wanted);
  for (const child of [...container.children]) if (!kept.has(child)) child.remove();
  let next = container.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else container.insertBefore(child, next);
  }
}

/** Draws again only if the data has changed. */
export function show(container, data, draw) {
  const text = JSON.stringify(data);
  if (drawnFrom.get(container) !== text) fill(container, draw(data));
  drawnFrom.set(container, text);
}
