// The only way that the console makes and changes elements. Strings become text nodes, so nothing is parsed as HTML.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "ontoggle"];

const isShown = (child) => child != null && child !== false && child !== "";
const nodesOf = (children) =>
  children
    .flat(Infinity)
    .filter(isShown)
    .map((child) => (child instanceof Node ? child : new Text(child)));

function filled(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

export const h = (tag, properties = {}, ...children) => filled(document.createElement(tag), properties, children);

export const svg = (tag, properties = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

// If a change takes the focused element away, the nearest thing around it that can have the focus gets it.
export function keepingFocus(change) {
  const focused = document.activeElement;
  const around = [];
  for (let element = focused; element; element = element.parentElement) around.push(element);
  change();
  if (document.activeElement === focused) return;
  const heir = around.find((each) => each.isConnected && (each === focused || each.hasAttribute("tabindex")));
  heir?.focus({ preventScroll: true });
}

// Replaces an element's children with these very nodes.
export function show(element, ...children) {
  keepingFocus(() => element.replaceChildren(...nodesOf(children)));
}

// Makes an element's children look like these, and changes only what differs. So the selection, the focus and what is
// scrolled all stay. A child with a `data-key` is matched by that, and the others by their order. The new nodes may be
// thrown away, so a handler among them must not refer to one.
export function patch(element, ...children) {
  keepingFocus(() => patchChildren(element, nodesOf(children)));
}

// The same, for one element and a new drawing of it.
export function patchElement(element, drawn) {
  keepingFocus(() => patchNode(element, drawn));
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    if (old) patchNode(old, node);
    return old ?? node;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchNode(old, node) {
  if (old instanceof Text) return patchText(old, node.data);
  for (const name of old.getAttributeNames()) {
    // A button sets that one on itself while its action runs.
    if (!node.hasAttribute(name) && name !== "aria-busy") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The content security policy allows a style through its object, and not through its attribute.
    if (name === "style") old.style.cssText = node.style.cssText;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  patchChildren(old, [...node.childNodes]);
}

function patchText(old, text) {
  const before = old.data;
  if (before === text) return;
  let same = 0;
  while (same < before.length && before[same] === text[same]) same++;
  old.replaceData(same, before.length - same, text.slice(same));
}
