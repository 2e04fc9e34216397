// One issue: a close view of the given and the suggested label, and the scene beside it.

import { actionButton, clamp, fileName, h, heading, tag } from "./dom.js";
import { scaled, Stage } from "./stage.js";

const HANDLES = { n: [1], e: [2], s: [3], w: [0], nw: [0, 1], ne: [2, 1], sw: [0, 3], se: [2, 3] };
const ARROWS = { "←": [0, -1], "→": [0, 1], "↑": [1, -1], "↓": [1, 1] };
const MIN_DRAG_PIXELS = 4;

function wording({ kind, given, suggested }) {
  const [was, now] = [given?.label, suggested?.label];
  return {
    missing: [`Missing label: ${now}?`, "add it", "add nothing"],
    wrong_class: [`Wrong class: ${was} → ${now}?`, "change the class", "keep as given"],
    bad_box: [`Bad box: ${was}?`, "move the box", "keep as given"],
    spurious: [`Spurious label: ${was}?`, "delete it", "keep it"],
  }[kind];
}

function chooseClass(classes, choose) {
  const list = h("select", { size: 9, "aria-label": "Classes" });
  const search = h("input", { "aria-label": "Search the classes", placeholder: "Type a class", autocomplete: "off" });
  const dialog = h("dialog", { onclose: () => dialog.remove() }, h("h2", {}, "Label it as"), search, list);
  const fold = (text) => text.normalize("NFC").toLowerCase();
  const fill = () => {
    const found = classes.filter((name) => fold(name).includes(fold(search.value)));
    if (search.value) found.sort((a, b) => a.length - b.length);
    list.replaceChildren(...found.map((name) => h("option", { value: name }, name)));
    list.selectedIndex = 0;
  };
  const finish = () => {
    if (list.selectedIndex < 0) return;
    dialog.close();
    choose(list.value);
  };
  search.oninput = fill;
  list.onclick = finish;
  dialog.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    event.stopPropagation();
    if (step) list.selectedIndex = clamp(list.selectedIndex + step, 0, list.length - 1);
    else finish();
  };
  fill();
  document.body.append(dialog);
  dialog.showModal();
}

export function labelView(item, [scene, detail], { flow, answer, refreshActions }) {
  const { given, suggested, size } = item;
  const start = item.mine?.detail ?? suggested ?? given;
  const whole = [0, 0, ...size];
  const [close, overview] = [new Stage("A close view of the label"), new Stage("The whole scene")];
  const [title, accepting, rejecting] = wording(item);
  let box = start.box;
  let edited = Boolean(item.mine?.detail);
  let [zoom, nudging, bare] = [1, false, false];

  function mark() {
    const own = suggested || edited;
    const handles = Object.keys(HANDLES).map((name) => h(`span.handle.${name}`, { "data-handle": name }));
    const marks = (isClose) => [
      ...item.labels.map((label) => ({ box: label.box, style: "other", caption: isClose && label.label })),
      own && { box, style: "suggested", caption: isClose && `${edited ? "yours" : "suggested"}: ${start.label}` },
      given && { box: given.box, style: "given", caption: isClose && `given: ${given.label}` },
      isClose ? { box, style: "grip", children: handles } : { box: close.shown, style: "window" },
    ];
    close.mark(bare ? [] : marks(true));
    overview.mark(bare ? [] : marks(false));
  }

  function draw() {
    close.paint([[scene, whole], ...(detail ? [[detail, item.region]] : [])], scaled(item.view, zoom), whole);
    overview.paint([[scene, whole]], whole);
    mark();
  }

  function setBox([x1, y1, x2, y2]) {
    const edges = [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
    const inside = edges.map((edge, n) => clamp(edge, 0, size[n % 2]));
    if (inside[2] - inside[0] < 1 || inside[3] - inside[1] < 1) return;
    [box, edited] = [inside, true];
    mark();
    refreshActions();
  }

  // A handle moves its edges, the inside moves the whole box, and anywhere else starts a new one.
  close.element.onpointerdown = (down) => {
    if (down.button) return;
    const from = close.inImage(down);
    const inside = down.target.closest(".grip");
    const edges = HANDLES[down.target.dataset.handle] ?? (inside ? [0, 1, 2, 3] : [2, 3]);
    const before = inside ? box : [...from, ...from];
    let dragging = false;
    close.element.setPointerCapture(down.pointerId);
    close.element.onpointermove = (move) => {
      dragging ||= Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) >= MIN_DRAG_PIXELS;
      const to = close.inImage(move);
      if (dragging) setBox(before.map((edge, n) => (edges.includes(n) ? edge + to[n % 2] - from[n % 2] : edge)));
    };
    close.element.onlostpointercapture = () => (close.element.onpointermove = null);
  };

  function nudge([axis, sign], event) {
    const step = sign * Math.max(1, Math.round(4 / close.scale));
    setBox(box.map((edge, n) => (n === axis + 2 || (n === axis && !event.shiftKey) ? edge + step : edge)));
  }

  const labelAs = (label) => answer("edit", { label, box });
  const change = (apply) => () => {
    apply();
    draw();
    refreshActions();
  };
  const classActions = flow.classes.slice(0, 9).map((name, n) => ({ keys: [`${n + 1}`], run: () => labelAs(name) }));
  const search = { keys: ["C"], run: () => chooseClass(flow.classes, labelAs) };
  const tools = [
    { keys: ["B"], label: "Move the box by keys", run: change(() => (nudging = !nudging)) },
    { keys: ["H"], label: "Hide boxes", run: change(() => (bare = !bare)) },
    { keys: ["+", "="], label: "Closer", run: change(() => (zoom = Math.max(zoom / 1.5, 0.4))) },
    { keys: ["-"], label: "Wider", run: change(() => (zoom = Math.min(zoom * 1.5, 40))) },
  ];

  function actions() {
    const reset = change(() => ([box, edited, nudging] = [(suggested ?? given).box, false, false]));
    const undoes = item.applied ? "undo the repair" : rejecting;
    return [
      edited
        ? { keys: ["A", "Enter"], label: "Save your box", style: "primary", run: () => labelAs(start.label) }
        : { keys: ["A", "Enter"], label: `Accept: ${accepting}`, style: "primary", run: () => answer("accept") },
      { keys: ["R"], label: `Reject: ${undoes}`, run: () => answer("reject") },
      given && suggested && !nudging && { keys: ["X"], label: "Delete the label", run: () => answer("delete") },
      !nudging && { keys: ["D"], label: "Drop the frame", run: () => answer("drop") },
      (edited || nudging) && { keys: ["Esc"], label: "Reset the box", run: reset },
      nudging && { hint: "Arrows move it. With Shift they resize it." },
      ...(nudging ? Object.entries(ARROWS) : []).map(([key, way]) => ({ keys: [key], repeats: true, run: (event) => nudge(way, event) })),
      ...classActions,
      search,
      ...tools.map(({ keys, run }) => ({ keys, run })),
    ];
  }

  const tags = [
    tag(`${(100 * item.probability).toFixed(item.probability < 0.1 ? 1 : 0)}% likely an error`),
    item.applied && tag("⟳ Repaired automatically", "notable"),
    item.dropped && tag("✕ Frame dropped by the run, until its issues are answered", "notable"),
    item.obstacle && tag(`⚠ Not applied on export: ${item.obstacle}`, "notable"),
  ];
  const classButtons = classActions.map((action, n) => actionButton({ ...action, label: flow.classes[n] }));
  const side = h(
    "aside",
    {},
    overview.element,
    fileName(item),
    h("h2", {}, "Label it as"),
    h("div.choices", {}, classButtons, actionButton({ ...search, label: "Search…" })),
    h("h2", {}, "View"),
    h("div.choices", {}, tools.map((tool) => actionButton({ ...tool, style: "quiet" }))),
  );
  close.element.classList.add("close");
  overview.element.style.aspectRatio = Math.max(size[0] / size[1], 1.2);
  return { element: [heading(title, item, tags), h("div.split", {}, close.element, side)], draw, actions };
}
