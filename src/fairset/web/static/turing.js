// The visual Turing test. The page knows the images by their places alone, and never learns which are synthetic.

import { clamp, h, message, tag } from "./dom.js";
import { fetchPicture } from "./server.js";
import { Stage } from "./stage.js";

const COLUMNS = 10;

function resting(state, { flow, act }) {
  if (state.score) {
    const { accuracy, passed, p_value: p } = state.score;
    const element = message(
      `You were ${Math.round(100 * accuracy)}% right`,
      `That is ${passed ? "within" : "outside"} the 30 to 70% at which synthetic images pass for real ones.`,
      `Guessing ends at least this far from 50% with a chance of p = ${p.toPrecision(2)}.`,
    );
    return { element, actions: () => [] };
  }
  const element = message(
    state.state === "new" ? "Can you tell which images are synthetic?" : "The time is up, and this test does not count",
    `You will see ${2 * flow.half} images, and half of them are synthetic. Pick those ${flow.half} within ${flow.seconds / 60} minutes.`,
    "You have one finished attempt. Take it before the privacy review, which shows some of the images with their names.",
  );
  return { element, actions: () => [{ keys: ["Enter"], label: "Start the clock", style: "primary", run: () => act({ answer: "start" }) }] };
}

export async function turingView(state, context) {
  if (state.state !== "running") return resting(state, context);
  const { act, send, refreshActions } = context;
  const deadline = performance.now() + 1000 * state.seconds_left;
  const pictures = await Promise.all(Array.from({ length: state.images }, (_, n) => fetchPicture("turing", n, state.id)));
  const [half, large, clock, tally] = [state.images / 2, new Stage("The selected image"), tag(""), tag("")];
  let [picks, selected] = [new Set(state.picks), 0];

  const cells = pictures.map((picture, n) => {
    const canvas = h("canvas", { width: picture.width, height: picture.height });
    if (!(picture instanceof Error)) canvas.getContext("2d").drawImage(picture, 0, 0);
    const attributes = { role: "option", "aria-label": `Image ${n + 1}`, onclick: () => pick(n), onpointermove: () => select(n) };
    return h("div.cell", attributes, canvas);
  });

  function draw() {
    cells.forEach((cell, n) => {
      cell.setAttribute("aria-selected", picks.has(n));
      cell.classList.toggle("selected", n === selected);
    });
    large.paintWhole(pictures[selected]);
    large.mark([picks.has(selected) && { box: [0, 0, pictures[selected].width, pictures[selected].height], style: "given", caption: "✓ picked as synthetic" }]);
    tally.textContent = `${picks.size} of ${half} picked`;
  }

  function select(n) {
    selected = clamp(n, 0, cells.length - 1);
    draw();
  }

  async function pick(n) {
    const after = await send({ answer: "pick", at: n });
    picks = new Set(after?.picks ?? picks);
    draw();
    refreshActions();
  }

  function tick() {
    const left = Math.max(0, Math.ceil((deadline - performance.now()) / 1000));
    clock.textContent = `${Math.floor(left / 60)}:${`${left % 60}`.padStart(2, "0")} left`;
    if (!left) act({});
  }

  const move = (key, step) => ({
    keys: [key],
    repeats: true,
    run: () => {
      select(selected + step);
      cells[selected].scrollIntoView({ block: "nearest" });
    },
  });
  const actions = () => [
    { keys: ["Space"], label: "Pick, or take back", run: () => pick(selected) },
    { keys: ["Enter"], label: "Hand in", style: "primary", disabled: picks.size !== half, run: () => act({ answer: "hand in" }) },
    { hint: "Arrows move." },
    ...[move("←", -1), move("→", 1), move("↑", -COLUMNS), move("↓", COLUMNS)],
  ];
  const timer = setInterval(tick, 500);
  tick();
  const title = h("div.heading", {}, h("h1", {}, `Pick the ${half} synthetic images`), tally, clock);
  const grid = h("div.grid", { role: "listbox", "aria-multiselectable": "true", "aria-label": "Images" }, cells);
  return { element: [title, h("div.test", {}, grid, large.element)], draw, actions, close: () => clearInterval(timer) };
}
