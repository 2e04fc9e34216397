// What the decisions come to so far.

import { h, message } from "./dom.js";

function table([header, ...rows]) {
  const row = (cells, tag) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("table", {}, row(header, "th"), rows.map((cells) => row(cells, "td")));
}

export function resultsView(results) {
  if (!results.length) return { element: message("No decisions yet"), actions: () => [] };
  const sections = results.map(({ title, headline, passed, notes, tables }) => {
    const sign = { true: "✓ ", false: "✕ " }[passed] ?? "";
    return h("section", {}, h("h2", {}, title), h("h1", {}, sign + headline), notes.map((note) => h("p", {}, note)), tables.map(table));
  });
  const element = h("div.results", { tabindex: 0 }, sections);
  const hint = "The run's report.html shows this too. fairset export RUN --out DIR writes the data set with these decisions.";
  return { element, draw: () => element.focus(), actions: () => [{ hint }] };
}
