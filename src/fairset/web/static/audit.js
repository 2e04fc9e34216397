// One frame of the audit: the rater marks each wrong label and each object without one.

import { fileName, h, heading, tag } from "./dom.js";
import { scaled, Stage } from "./stage.js";

const MAX_CAPTIONS = 25;
const area = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
const holds = ([x1, y1, x2, y2], [x, y]) => x1 <= x && x <= x2 && y1 <= y && y <= y2;

export function auditView(item, [picture], { answer, refreshActions }) {
  const { labels } = item;
  const whole = [0, 0, ...item.size];
  const [scene, close] = [new Stage("The frame with its labels"), new Stage("The selected label")];
  const list = h("ol.labels");
  const earlier = item.mine?.detail ?? { wrong: [], missing: [] };
  const wasWrong = ({ label, box }) => earlier.wrong.some((old) => old.label === label && `${old.box}` === `${box}`);
  const wrong = new Set(labels.flatMap((label, n) => (wasWrong(label) ? [n] : [])));
  const missing = [...earlier.missing];
  let [selected, bare] = [0, false];

  function draw() {
    const marks = labels.map(({ label, box }, n) => ({
      box,
      style: (wrong.has(n) ? "given" : "audited") + (n === selected ? ".selected" : ""),
      caption: wrong.has(n) ? `✕ ${label}` : (labels.length <= MAX_CAPTIONS || n === selected) && label,
    }));
    const ignored = item.ignored.map(({ box }) => ({ box, style: "other", caption: "ignored region" }));
    const points = missing.filter(Boolean).map((point) => ({ box: [...point, ...point], style: "point", caption: "+ missing" }));
    scene.paint([[picture, whole]], whole);
    scene.mark(bare ? [] : [...ignored, ...marks, ...points]);
    close.paint([[picture, whole]], labels.length ? scaled(labels[selected].box, 2, 48) : whole, whole);
    close.mark(bare ? [] : [marks[selected]]);
    const rows = labels.map(({ label }, n) => {
      const attributes = { "aria-current": n === selected && "true", onclick: change(() => toggle(n)) };
      return h("li", attributes, h("span", {}, label), wrong.has(n) ? tag("✕ wrong", "notable") : "✓");
    });
    list.replaceChildren(...rows);
    rows[selected]?.scrollIntoView({ block: "nearest" });
  }

  function change(apply) {
    return (event) => {
      apply(event);
      draw();
      refreshActions();
    };
  }

  function toggle(n) {
    selected = n;
    if (labels.length && !wrong.delete(n)) wrong.add(n);
  }

  scene.element.onclick = change((event) => {
    const point = scene.inImage(event);
    const marked = missing.findIndex((old) => old && Math.hypot(old[0] - point[0], old[1] - point[1]) * scene.scale < 12);
    const under = labels.filter(({ box }) => holds(box, point)).sort((a, b) => area(a.box) - area(b.box));
    if (marked >= 0) missing.splice(marked, 1);
    else if (under.length && !event.shiftKey) toggle(labels.indexOf(under[0]));
    else if (holds(whole, point)) missing.push(point.map(Math.round));
  });

  const select = (step) => change(() => (selected = (selected + step + labels.length) % labels.length || 0));
  const save = () => answer("audited", { labels: labels.length, wrong: [...wrong], missing });
  const verdict = () => (wrong.size + missing.length ? `Save: ${wrong.size} wrong, ${missing.length} missing` : "All right");
  const actions = () => [
    { keys: ["A", "Enter"], label: verdict(), style: "primary", disabled: picture instanceof Error, run: save },
    { keys: ["↓"], label: "Next label", repeats: true, run: select(1) },
    { keys: ["↑"], repeats: true, run: select(-1) },
    { keys: ["X", "Space"], label: "Wrong", run: change(() => toggle(selected)) },
    { keys: ["M"], label: "One missing", run: change(() => missing.push(null)) },
    missing.length > 0 && { keys: ["⌫"], label: "One less", run: change(() => missing.pop()) },
    { keys: ["H"], label: "Hide boxes", run: change(() => (bare = !bare)) },
  ];
  const help = "Click a label with a wrong class, a bad box or no object. Click elsewhere, or Shift-click, where one is missing.";
  const side = h("aside.narrow", {}, close.element, fileName(item), list, h("p.hint", {}, help));
  const title = labels.length === 1 ? "Is this label right, and none missing?" : `Are these ${labels.length} labels right, and none missing?`;
  return { element: [heading(title, item), h("div.split", {}, scene.element, side)], draw, actions };
}
