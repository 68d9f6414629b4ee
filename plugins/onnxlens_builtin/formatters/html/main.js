
const HEADLINES = [
  ["macs", "MACs", countText],
  ["parameters", "Parameters", countText],
  ["model_bytes", "Model size", bytesText],
  ["memory_traffic_bytes", "Memory traffic", bytesText],
  ["peak_activation_bytes", "Peak activations", bytesText],
  ["peak_memory_bytes", "Peak memory", bytesText],
];
const CURVES = [HEADLINES[0], HEADLINES[4]];

const telling = freeSymbols.findIndex((name) => cost.reference_sizes[name] > 1);
const unfolded = toggle("module-folding", canFold ? ["Fold repeated layers", "Each layer"] : [], () => {
  openPath = [];
  cameFrom = [];
  remember("replaceState");
  update();
});
const byWeights = toggle("module-measure", ["MACs", "Weights"], update);
const curveMeasure = toggle("curve-measure", CURVES.map(([, label]) => label), update);
const curveSymbol = toggle("curve-symbol", freeSymbols, update, Math.max(telling, 0));
const fixable = data.partition.providers.some((provider) => provider.if_fixed);
const withFixed = toggle("provider-shapes", fixable ? ["As it is", "With fixed shapes"] : [], () => {
  drawProviders(withFixed());
  update();
});

function headline([name, label, text], sizes) {
  const value = totals[name](sizes);
  return html("div", { class: "card", "data-quantity": name },
    html("span", {}, label),
    html("strong", {}, atLeast(isLowerBound(name), text(value))),
    html("small", { class: "whole" }, atLeast(isLowerBound(name), exactText(value))),
    isGuessed(graph.totals[name]) ? html("em", {}, "rests on a guessed size") : "");
}

// Each part of the latency is the largest of its products.
function estimateCard(values) {
  const largest = (part) => Math.max(...part.map(([seconds, amount]) => seconds * values[amount]));
  const seconds = graph.latency.reduce((sum, part) => sum + largest(part), 0);
  const sign = cost.estimate.roofline || !cost.estimate.complete ? "≥" : "≈";
  const text = seconds < 1 ? `${(1000 * seconds).toPrecision(3)} ms` : `${seconds.toPrecision(3)} s`;
  return html("div", { class: "card", "data-quantity": "latency" },
    html("span", {}, "Estimated latency"), html("strong", {}, `${sign} ${text}`), html("small", {}, `on ${cost.estimate.device}`));
}

// Each keeps its height, so that the page does not jump while a number is typed.
function clearFigures() {
  for (const part of document.querySelectorAll(".live")) {
    part.style.minHeight = `${part.offsetHeight}px`;
    part.replaceChildren(html("p", { class: "hint" }, "No figures for these sizes."));
  }
  byId("trail").replaceChildren();
}

function update() {
  const sizes = chosenSizes();
  noteSizes();
  writeCommands(sizes);
  if (!sizes) return clearFigures();
  const values = formulas.map((formula) => Number(formula(sizes)));
  const estimate = graph.latency && cost.estimate ? estimateCard(values) : "";
  redraw("figures", ...HEADLINES.map((each) => headline(each, sizes)), estimate);
  drawMemory(values);
  const [quantity, , text] = CURVES[curveMeasure()];
  if (freeSymbols.length) drawCurve(sizes, typedSizes(), freeSymbols[curveSymbol()], quantity, text);
  const measure = byWeights()
    ? { weigh: (node) => node.weight_bytes, isPartial: mayHideWeights, isGuess: () => false, text: bytesText }
    : { weigh: (node) => values[node.macs], isPartial: (node) => !node.counted, isGuess: hasGuessedMacs, text: countText };
  drawModules(pathsByFolding[unfolded()], measure, update);
  return drawNodes(pathsByFolding[unfolded()], values, update);
}

// A phone's keyboard changes the height alone, which needs no new drawing.
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidth) update();
  drawnWidth = innerWidth;
});
addEventListener("popstate", () => {
  // A step between modules keeps the sizes that are typed. An address that was typed in has no state, and brings its own.
  if (!history.state) readSizesFromUrl();
  recall();
  update();
});
byId("search").addEventListener("input", () => {
  table.rows = PAGE_ROWS;
  update();
});
byId("curve-card").hidden = !freeSymbols.length;
byId("conclusion").textContent = [data.partition.conclusion, ...data.partition.failures].join(" ");
byId("node-counts").textContent = nodeCounts();
showSizeFields(update);
drawProviders(false);
recall();
remember("replaceState");
update();
