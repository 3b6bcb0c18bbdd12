// Builds and updates elements. A string given to these functions always becomes text, never markup.

/** `h("a.button", { href, onclick }, "text", node)`. The attributes are optional, and absent children are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const isDrawing = tag === "svg" || tag === "path";
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = rest[0] && Object.getPrototypeOf(rest[0]) === Object.prototype ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (isPresent(value)) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, rest);
}

const isPresent = (value) => value !== undefined && value !== null && value !== false;

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (isPresent(child) && child !== "") node.append(child);
  return node;
}

const keys = new WeakMap();

/** Shows a list. An item whose key is unchanged keeps its element, and with it focus, selection and typed text. */
export function sync(parent, items, keyOf, render) {
  const old = new Map([...parent.children].map((node) => [keys.get(node), node]));
  const nodes = items.map((item) => {
    const key = keyOf(item);
    const node = old.get(key) ?? render(item);
    keys.set(node, key);
    return node;
  });
  const wanted = new Set(nodes);
  for (const node of [...parent.children]) if (!wanted.has(node)) node.remove();
  arrange(parent, nodes);
}

/** Puts the children in this order. It moves few, since the browser holds the scroll place by one that stays. */
function arrange(parent, nodes) {
  const focused = document.activeElement;
  for (const [index, node] of nodes.entries()) {
    const occupant = parent.children[index];
    // If only the occupant is in the way, it belongs further down.
    if (occupant?.nextElementSibling === node) parent.append(occupant);
    else if (occupant !== node) parent.insertBefore(node, occupant ?? null);
  }
  // An element loses the focus when it is moved.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** Shows one value, and leaves it alone for as long as it is the same. */
export const show = (parent, value, render) => sync(parent, value ? [value] : [], JSON.stringify, render);
