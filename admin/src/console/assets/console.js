// @ts-check
// Keeps live pages current. Everything else works without this script.
"use strict";

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 15000;
const CONTROLS = "a, form, button, input";

/** @type {{ x: number, y: number } | undefined} */
let pointer;
/**
 * A control that a refresh has moved under the pointer, and at which nobody has aimed.
 * @type {Element | null | undefined}
 */
let intruder;

/**
 * Where a control leads, or what it sends. It is empty for any other node.
 * @param {ChildNode} node
 * @returns {string}
 */
function target(node) {
  if (!(node instanceof Element && node.matches(CONTROLS))) return "";
  const fields = node.matches("form") ? [...node.querySelectorAll("input[type=hidden]")].map(target) : [];
  return [...["href", "action", "formaction", "name", "value"].map((name) => node.getAttribute(name)), ...fields]
    .join(" ")
    .trim();
}

/**
 * Finds each fresh node's old self, by the controls that it holds. Two controls with different targets
 * are never paired, so that one cannot become another while it has the focus.
 * @param {ChildNode[]} old
 * @param {ChildNode[]} fresh
 * @returns {(ChildNode | undefined)[]}
 */
function pair(old, fresh) {
  const describe = (/** @type {ChildNode} */ node) => ({
    node,
    kind: `${node.nodeName} ${target(node)}`,
    holds: node instanceof Element ? [...node.querySelectorAll(CONTROLS)].map(target).filter(Boolean) : [],
  });
  /** @type {((a: string[], b: string[]) => boolean)[]} */
  const bestFirst = [(a, b) => a.join() === b.join(), (a, b) => a.some((one) => b.includes(one)), () => true];
  const [free, wanted] = [old.map(describe), fresh.map(describe)];
  /** @type {(ChildNode | undefined)[]} */
  const pairs = [];
  for (const fits of bestFirst) {
    for (const [place, { kind, holds }] of wanted.entries()) {
      const found = pairs[place] ? -1 : free.findIndex((one) => one.kind === kind && fits(one.holds, holds));
      if (found >= 0) pairs[place] = free.splice(found, 1)[0].node;
    }
  }
  return pairs;
}

/**
 * Makes a node like a fresh one. It keeps the elements, and with them the focus and any selection.
 * @param {ChildNode} node
 * @param {ChildNode} fresh
 * @returns {void}
 */
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (!(node instanceof Element && fresh instanceof Element)) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const children = [...node.childNodes];
  const freshChildren = [...fresh.childNodes];
  const pairs = pair(children, freshChildren);
  children.filter((child) => !pairs.includes(child)).forEach((child) => child.remove());
  freshChildren.forEach((child, place) => {
    const old = pairs[place];
    if (old) update(old, child);
    if (node.childNodes[place] !== (old ?? child)) node.insertBefore(old ?? child, node.childNodes[place] ?? null);
  });
}

/** @returns {Element | null | undefined} */
function underPointer() {
  return pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("a, button");
}

/**
 * Updates the page without changing what the next key or click will do.
 * @param {HTMLElement} main
 * @param {HTMLElement} fresh
 * @returns {void}
 */
function show(main, fresh) {
  const [focused, aimedAt] = [document.activeElement, underPointer()];
  update(main, fresh);
  // A row loses the focus when it changes places with another.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (underPointer() !== aimedAt) intruder = underPointer();
}

/**
 * The first click on an intruder only makes it blink.
 * @returns {void}
 */
function guardClicks() {
  addEventListener("pointermove", (event) => {
    pointer = event.pointerType === "mouse" ? { x: event.clientX, y: event.clientY } : undefined;
    if (intruder && underPointer() !== intruder) intruder = null;
  });
  addEventListener("click", (event) => {
    const isByKey = event.detail === 0;
    if (isByKey || !intruder || underPointer() !== intruder) return;
    event.preventDefault();
    intruder.animate({ opacity: [1, 0.2, 1] }, { duration: 250, iterations: 2 });
    intruder = null;
  });
}

/**
 * Returns whether the console answered with a page.
 * @param {HTMLElement} main
 * @returns {Promise<boolean>}
 */
async function refresh(main) {
  try {
    // Not `href`: that may hold a login, which `fetch` refuses.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("main");
    if (!fresh) return false;
    // Another page, such as the one that an outage had stood in for.
    if (page.title !== document.title) location.reload();
    else show(main, fresh);
    return true;
  } catch {
    return false;
  }
}

/** @returns {Promise<void>} */
async function keepLive() {
  const main = document.getElementById("main");
  const offline = document.getElementById("offline");
  let lastAnswer = new Date();
  while (offline && main?.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    offline.hidden = await refresh(main);
    if (offline.hidden) lastAnswer = new Date();
    offline.querySelector("time")?.replaceChildren(`${lastAnswer.toISOString().slice(0, 19).replace("T", " ")} UTC`);
  }
}

/** @returns {void} */
function enhanceForms() {
  for (const all of document.querySelectorAll("input[data-select-all]")) {
    if (!(all instanceof HTMLInputElement)) continue;
    all.closest("label")?.removeAttribute("hidden");
    all.addEventListener("change", () => {
      for (const box of all.form?.querySelectorAll("input[name=ids]") ?? []) {
        if (box instanceof HTMLInputElement) box.checked = all.checked;
      }
    });
  }
  for (const button of document.querySelectorAll("button[data-busy]")) {
    const label = button.textContent;
    button.closest("form")?.addEventListener("submit", () => (button.textContent = button.getAttribute("data-busy")));
    addEventListener("pageshow", () => (button.textContent = label));
  }
}

/**
 * A cookie has replaced the link's secret, and addresses get pasted into chats.
 * @returns {void}
 */
function hideSecret() {
  const address = new URL(location.href);
  if (!address.searchParams.has("token")) return;
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

hideSecret();
enhanceForms();
guardClicks();
void keepLive();
