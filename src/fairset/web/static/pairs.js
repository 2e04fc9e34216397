// The queues that set pictures side by side: duplicates, replacements and privacy.

import { fileName, h, heading, tag } from "./dom.js";
import { Stage } from "./stage.js";

const GRADES = [
  ["exact", "Exact", "almost all pixels equal"],
  ["near", "Near", "the same shot, processed differently"],
  ["similar", "Very similar", "another shot, told apart at second glance"],
  ["different", "Different", "told apart at once"],
];

function panels(pictures, captions) {
  const stages = captions.map(([title]) => new Stage(title));
  const figures = captions.map(([title, below], n) => h("figure", {}, h("h2", {}, title), stages[n].element, below));
  const draw = () => stages.forEach((stage, n) => stage.paintWhole(pictures[n]));
  return { figures, stages, draw };
}

export function pairView(item, pictures, { answer }) {
  const [image, match] = item.images;
  const note = h("span.file", {}, "Black is equal. Grey lies outside the overlap.");
  const captions = [["Image", fileName(image)], ["Match", fileName(match)], ["Aligned difference", note]];
  const { figures, stages, draw } = panels(pictures, captions);
  const tags = [tag(`Distance ${item.distance.toFixed(3)}`), image.split !== match.split && tag("⇄ Across splits", "notable")];
  const legend = h("dl.legend", {}, GRADES.map(([, name, meaning], n) => h("div", {}, h("dt", {}, `${n + 1} ${name}`), h("dd", {}, meaning))));
  const flip = () => {
    [pictures[0], pictures[1]] = [pictures[1], pictures[0]];
    const names = figures.slice(0, 2).map((figure) => figure.lastChild);
    figures.slice(0, 2).forEach((figure, n) => figure.append(names[1 - n]));
    stages.forEach((stage) => stage.problem.replaceChildren());
    draw();
  };
  const actions = () => [
    ...GRADES.map(([grade, label], n) => ({ keys: [`${n + 1}`], label, run: () => answer(grade) })),
    { keys: ["S"], label: "Swap sides", style: "quiet", run: flip },
  ];
  return { element: [heading("How alike are these?", item, tags), h("div.row", {}, figures), legend], draw, actions };
}

// One picture large, and up to three others beside it.
function oneAgainstOthers(title, item, tags, pictures, captions, actions) {
  const { figures, draw } = panels(pictures, captions);
  return { element: [heading(title, item, tags), h("div.against", {}, figures)], draw, actions: () => actions };
}

export function replacementView(item, pictures, { answer }) {
  const captions = item.images.map((image, n) => [n ? `Neighbour ${n}: distance ${image.distance.toFixed(2)}` : "Candidate", fileName(image)]);
  const name = item.images[0].label;
  return oneAgainstOthers(`Is this a good new test image${name ? ` of ${name}` : ""}?`, item, [], pictures, captions, [
    { keys: ["A", "Enter"], label: "Approve", style: "primary", run: () => answer("approve") },
    { keys: ["S", "R"], label: "Skip: offer another", run: () => answer("skip") },
  ]);
}

export function privacyView(item, pictures, { answer }) {
  const captions = item.images.map((image, n) => [["Synthetic", "Nearest original"][n] ?? `Original ${n}`, fileName(image)]);
  const scores = { Similarity: item.similarity, "MS-SSIM": item.ms_ssim, LPIPS: item.lpips };
  const tags = [
    item.accepted ? item.borderline && tag("⚠ Borderline", "notable") : tag(`✕ Never released: ${item.reason}`, "notable"),
    Object.entries(scores).map(([name, value]) => value !== null && tag(`${name} ${value.toFixed(2)}`)),
  ];
  const blind = pictures.some((picture) => picture instanceof Error);
  return oneAgainstOthers("Do you recognise a person or an original?", item, tags, pictures, captions, [
    { keys: ["N"], label: "No one recognised", style: "primary", disabled: blind, run: () => answer("clear") },
    { keys: ["Y"], label: "Recognised: leave it out", run: () => answer("recognised") },
  ]);
}
