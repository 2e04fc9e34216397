// The frame around every queue: tabs, filters, keys, and the way from one item to the next.

import { auditView } from "./audit.js";
import { actionButton, byId, count, h, keyOf, message } from "./dom.js";
import { labelView } from "./labels.js";
import { pairView, privacyView, replacementView } from "./pairs.js";
import { resultsView } from "./results.js";
import { ask, picturesOf } from "./server.js";
import { turingView } from "./turing.js";

const VIEWS = {
  labels: labelView,
  audit: auditView,
  duplicates: pairView,
  beyond: pairView,
  replacements: replacementView,
  privacy: privacyView,
};
const run = await ask("run");
const tabs = [...run.flows, { name: "results", title: "Results", filters: {} }].map((flow) => ({ ...flow, chosen: {}, at: 0 }));
const main = byId("main");
let flow = tabs.find(({ name }) => `#${name}` === location.hash) ?? tabs[0];
let rater = sessionStorage.getItem("rater");
let view = { actions: () => [] };
let actions = [];
let turn = Promise.resolve();
let pending = 0;

// Work is done in the order in which it was asked for. A failure is shown, and leaves the item where it is.
function inTurn(work) {
  main.setAttribute("aria-busy", ++pending > 0);
  turn = turn.then(async () => {
    try {
      const result = await work();
      byId("error").hidden = true;
      return result;
    } catch (error) {
      Object.assign(byId("error"), { textContent: `⚠ ${error.message}`, hidden: false });
    } finally {
      main.setAttribute("aria-busy", --pending > 0);
    }
  });
  return turn;
}

const post = (step) => ask(`flows/${flow.name}`, { rater, filters: flow.chosen, at: flow.at, ...step });

// An answer is dropped while another is under way, because it would hit an item that no one has seen.
function act(step) {
  if (!pending) inTurn(() => load(step));
}

const context = () => ({
  flow,
  act,
  refreshActions,
  answer: (answer, detail) => act({ answer, detail }),
  send: (step) => inTurn(() => post(step)),
});

function finished(queue) {
  const next = tabs[tabs.indexOf(flow) + 1];
  const title = queue.total ? `All ${count(queue.total)} are answered` : "Nothing to review here";
  const element = message(title, queue.status, !queue.total && Object.keys(flow.filters).length > 0 && "Other filters may have more.");
  // Not Enter, which a rater in full swing would press once more, on an item of the next queue.
  return { element, actions: () => [{ keys: ["Q"], label: `Go on to ${next.title}`, style: "primary", run: () => open(next) }] };
}

// The next item appears only once the server has the decision on its disk. Its pictures were fetched ahead.
async function load(step) {
  if (flow.name === "results") return show(resultsView(await ask("results")));
  const queue = await post(step);
  if (flow.name === "turing") return show(await turingView(queue, context()));
  const { item, ahead } = queue;
  const next = item ? VIEWS[flow.name](item, await picturesOf(flow.name, item), context()) : finished(queue);
  flow.at = item?.position ?? Number.MAX_SAFE_INTEGER;
  byId("status").textContent = item ? queue.status : "";
  byId("count").textContent = `${item ? `No. ${count(queue.place)} · ` : ""}${count(queue.done)} of ${count(queue.total)} answered`;
  Object.assign(byId("progress"), { max: queue.total || 1, value: queue.done });
  byId("saved").textContent = step.answer ? `✓ Saved: ${step.detail?.label ?? step.answer}` : step.undo ? "↶ Undone" : "";
  show(next);
  main.dataset.position = item?.position ?? "";
  const name = flow.name;
  requestAnimationFrame(() => setTimeout(() => ahead.forEach((later) => picturesOf(name, later))));
}

function show(next) {
  view.close?.();
  view = next;
  main.replaceChildren(...[view.element].flat());
  refreshActions();
  view.draw?.();
}

function refreshActions() {
  const moving = [
    { keys: ["U", "Z"], label: "Undo", style: "quiet", run: () => act({ undo: true }) },
    { keys: ["←"], label: "Back", style: "quiet", repeats: true, run: () => act({ move: "previous" }) },
    { keys: ["→"], label: "Forward", style: "quiet", repeats: true, run: () => act({ move: "next" }) },
  ];
  const own = view.actions().filter(Boolean);
  const free = moving.filter(({ keys }) => flow.name in VIEWS && !own.some((action) => action.keys?.includes(keys[0])));
  actions = [...own, ...free];
  const shown = actions.filter(({ label, hint }) => label || hint);
  byId("actions").replaceChildren(...shown.map((action) => (action.hint ? h("span.hint", {}, action.hint) : actionButton(action))));
}

function filter(name, options) {
  const select = h("select", { name }, options.map(([value, text]) => h("option", { value }, text)));
  let byPointer = false;
  select.value = flow.chosen[name] ?? "";
  select.addEventListener("pointerdown", () => (byPointer = true));
  select.addEventListener("keydown", () => (byPointer = false));
  select.onchange = () => {
    if (byPointer) main.focus();
    flow.chosen[name] = select.value;
    inTurn(() => load({ at: 0 }));
  };
  return h("label", {}, name, select);
}

function open(next) {
  inTurn(() => {
    flow = next;
    history.replaceState(null, "", `#${flow.name}`);
    const buttons = tabs.map((tab) => h("button", { onclick: () => open(tab), "aria-current": tab === flow && "page" }, tab.title));
    byId("tabs").replaceChildren(...buttons);
    const filters = Object.entries(flow.filters).map(([name, values]) => filter(name, values.map((value, n) => [n ? value : "", value])));
    const shown = filter("show", Object.entries(run.shown).map(([value, text], n) => [n ? value : "", text]));
    byId("filters").replaceChildren(h("kbd", { title: "Filters" }, "F"), ...filters, shown);
    byId("toolbar").hidden = !(flow.name in VIEWS);
    byId("saved").textContent = "";
    show({ element: message("Loading…"), actions: () => [] });
    main.focus();
    return load({});
  });
}

function askForName() {
  const input = byId("who").querySelector("input");
  input.value = rater ?? localStorage.getItem("rater") ?? "";
  byId("who").showModal();
  input.select();
}

function start() {
  byId("rater").textContent = `Rater: ${rater}`;
  open(flow);
}

byId("who").querySelector("form").onsubmit = (event) => {
  rater = event.target.rater.value.trim();
  for (const storage of [sessionStorage, localStorage]) storage.setItem("rater", rater);
  tabs.forEach((tab) => (tab.at = 0));
  start();
};
// This comes a moment after the dialog has gone, when a quick rater may be in the filters already.
byId("who").onclose = () => (rater ? document.activeElement.matches("select") || main.focus() : askForName());
byId("rater").onclick = askForName;

addEventListener("keydown", (event) => {
  const key = keyOf(event);
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "Z") || document.querySelector("dialog[open]")) return;
  if (event.target.matches("select")) {
    if (key !== "Esc" && key !== "Enter") return;
    event.preventDefault();
    return main.focus();
  }
  if (event.target.matches("button") && (key === "Enter" || key === "Space")) return;
  const always = [
    { keys: ["Q"], run: () => open(tabs.at((tabs.indexOf(flow) + (event.shiftKey ? -1 : 1)) % tabs.length)) },
    { keys: ["F"], run: () => byId("filters").querySelector("select").focus() },
  ];
  const action = [...actions, ...always].find(({ keys }) => keys?.includes(key));
  if (!action) return;
  event.preventDefault();
  if (!action.disabled && (!event.repeat || action.repeats)) action.run(event);
});
// After a click, Enter must answer the item, and not press that button again.
addEventListener("click", (event) => event.detail && event.target.closest("button") && !document.querySelector("dialog[open]") && main.focus());
new ResizeObserver(() => view.draw?.()).observe(main);

document.title = `${run.name} · Fairset review`;
byId("run").textContent = `${run.command} · ${run.name}`;
Object.assign(byId("notice"), { textContent: `⚠ ${run.notice}`, hidden: !run.notice });
if (rater) start();
else askForName();
