// Keeps a page up to date in place, so that focus, scrolling and half-typed text stay as they are.

import { restoreDrafts } from "./drafts.js";
import { morph } from "./morph.js";
import { changeSafely } from "./pointer.js";

const SAME_YEAR = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" };

function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const year = at.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.title = time.textContent;
    time.textContent = at.toLocaleString(undefined, { ...SAME_YEAR, year, hourCycle: "h23" });
  }
}

const logs = () => [...document.querySelectorAll("[data-follow]")];
const toEnd = (log) => (log.scrollTop = log.scrollHeight);
const isAtEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 24;
const isSelected = (log) => !getSelection().isCollapsed && getSelection().containsNode(log, true);
const showOffline = (is) => (document.getElementById("offline").hidden = !is);

// A log that somebody is reading holds still, and any other is followed to its end.
function update(page) {
  const read = logs().filter((log) => !isAtEnd(log) || isSelected(log));
  localize(page);
  changeSafely(() => morph(document.body, page.body, read.map((log) => log.closest("section"))));
  logs().filter((log) => !read.includes(log)).forEach(toEnd);
  restoreDrafts();
}

let isStale = false;
let isFetching = false;

async function refresh() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  while (isStale) {
    isStale = false;
    const began = performance.now();
    try {
      const reply = await fetch(location.href, { headers: { "Onward-Refresh": "1" } });
      if (reply.redirected) return location.reload();
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      if (reply.status < 500) update(page);
      showOffline(reply.status >= 500);
    } catch {
      showOffline(true);
    }
    // A slow page asks less often, since it shares a process with the engine.
    await new Promise((resume) => setTimeout(resume, 4 * Math.min(performance.now() - began, 2000)));
  }
  isFetching = false;
}

let events;

// A hidden tab lets go, since a browser allows only six connections to one host.
function listen() {
  events?.close();
  if (document.hidden) return;
  events = new EventSource("/events");
  events.onmessage = refresh;
  events.onerror = () => {
    refresh();
    if (events.readyState === EventSource.CLOSED) setTimeout(listen, 2000);
  };
}

localize(document);
logs().forEach(toEnd);
restoreDrafts();
for (const name of JSON.parse(document.getElementById("error")?.dataset.fields ?? "[]")) {
  for (const field of document.getElementsByName(name)) {
    field.setAttribute("aria-invalid", "true");
    field.setAttribute("aria-describedby", "error");
  }
}
for (const field of document.querySelectorAll("input[name=zone]")) {
  field.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
}
const box = document.querySelector(".graph [aria-current]") ?? document.querySelector(".graph :is(.interrupted, .failed, .error, .suspended, .awaiting_approval)");
if (box) {
  const graph = box.closest(".graph");
  const { x, y, width } = box.getBBox();
  graph.scrollLeft = x + width / 2 - graph.clientWidth / 2;
  graph.scrollTop = y - graph.clientHeight / 2;
}
if (document.body.hasAttribute("data-live")) {
  listen();
  document.addEventListener("visibilitychange", listen);
}
