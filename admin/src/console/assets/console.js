// @ts-check
// Keeps live pages current. Everything else works without this script.
"use strict";

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 15000;

/**
 * Makes a node like a fresh one. It keeps the elements, and with them the focus and any selection.
 * @param {ChildNode} node
 * @param {ChildNode} fresh
 * @returns {void}
 */
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (!(node instanceof Element && fresh instanceof Element) || node.tagName !== fresh.tagName) {
    node.replaceWith(fresh);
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
  freshChildren.forEach((child, place) => {
    const old = children[place];
    if (old) update(old, child);
    else node.append(child);
  });
  children.slice(freshChildren.length).forEach((child) => child.remove());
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
    else update(main, fresh);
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
    offline.querySelector("time")?.replaceChildren(lastAnswer.toLocaleTimeString());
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
void keepLive();
