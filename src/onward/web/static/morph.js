// Makes a page like a fresh copy of itself, and keeps each element that is still the same thing.

// A link is the same if it leads to the same place, and a button if it says the same.
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const names = ["id", "data-key", "name", "href"].map((name) => node.getAttribute(name));
  const action = node.getAttribute("action")?.split("?")[0];
  return [node.nodeName, node.classList[0], ...names, action, node.matches("button") && node.textContent].join("\n");
}

// `held` are the elements to leave as they are.
export function morph(old, fresh, held) {
  if (!(old instanceof Element)) {
    // To replace all of a text would end a selection in it.
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
  } else if (!held.includes(old) && !fresh.hasAttribute("data-keep")) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh, held);
  }
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh, held) {
  const unmatched = Map.groupBy([...old.childNodes], keyOf);
  const pairs = [...fresh.childNodes].map((child) => [unmatched.get(keyOf(child))?.shift(), child]);
  for (const gone of [...unmatched.values()].flat()) gone.remove();
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    // An element that is moved loses the focus, so others make way for it.
    if (kept instanceof Element) {
      const hasFocus = kept.contains(document.activeElement);
      while (next && next !== kept && (hasFocus || !(next instanceof Element))) next = next.nextSibling;
    }
    if (kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
    if (kept) morph(kept, child, held);
  }
}
