// Sees to it that a change of the page never turns a click into another action.

const ACTIONS = "a[href], button";
const SETTLING_MS = 600; // about as long as it takes to notice a change, and to stop a hand

let pointer = null;
let intruder = null; // an action that has come to lie under a pointer which did not move to it

const underPointer = () => (pointer && document.elementFromPoint(...pointer)?.closest(ACTIONS)) ?? null;
const placeOf = (element) => {
  const { x, y } = element.getBoundingClientRect();
  return [Math.round(x), Math.round(y)];
};

export function changeSafely(change) {
  const meant = underPointer();
  const anchor = meant ?? document.querySelector("input:focus, textarea:focus");
  const top = anchor && placeOf(anchor)[1];
  const places = new Map([...document.querySelectorAll("button")].map((button) => [button, placeOf(button)]));
  change();
  if (anchor?.isConnected && placeOf(anchor)[1] !== top) scrollBy(0, placeOf(anchor)[1] - top);
  if (underPointer() !== meant) intruder = underPointer();
  for (const button of document.querySelectorAll("button")) {
    if (String(places.get(button)) !== String(placeOf(button))) {
      button.animate({ opacity: [0.3, 1], pointerEvents: ["none", "none"] }, SETTLING_MS);
    }
  }
}

addEventListener("pointermove", (event) => {
  pointer = event.pointerType === "touch" ? null : [event.clientX, event.clientY];
  const box = intruder?.getBoundingClientRect();
  if (box && (event.x < box.left || event.x > box.right || event.y < box.top || event.y > box.bottom)) intruder = null;
});
document.documentElement.addEventListener("pointerleave", () => (pointer = intruder = null));
addEventListener("click", (event) => {
  const isUnmeant = event.detail > 0 && Boolean(intruder?.contains(event.target));
  document.getElementById("moved").hidden = !isUnmeant;
  if (isUnmeant) event.preventDefault();
  // The second half of a double click is no more meant than the first.
  if (isUnmeant) setTimeout(() => (intruder = null), SETTLING_MS);
}, true);
