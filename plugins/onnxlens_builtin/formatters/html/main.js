
const HEADLINES = [
  ["macs", "MACs", countText],
  ["parameters", "Parameters", countText],
  ["model_bytes", "Model size", bytesText],
  ["memory_traffic_bytes", "Memory traffic", bytesText],
  ["peak_activation_bytes", "Peak activations", bytesText],
  ["peak_memory_bytes", "Peak memory", bytesText],
];
const CURVES = [HEADLINES[0], HEADLINES[4]];

// Sizes from data can be many, so those that MACs depend on come first.
const inMacs = new Set(String(cost.totals.macs).match(/\w+/g));
const isMinor = ({ name, origin }) => origin === "data" && !inMacs.has(name);
const fields = new Map([...cost.symbols].sort((a, b) => isMinor(a) - isMinor(b)).map(({ name }) => {
  const field = html("input", { type: "number", min: 0, max: 1e15, required: "", name, value: cost.reference_sizes[name] ?? "" });
  field.readOnly = Object.hasOwn(graph.decided_sizes, name);
  return [name, field];
}));
const freeSymbols = [...fields.keys()].filter((name) => !fields.get(name).readOnly);
const telling = freeSymbols.findIndex((name) => cost.reference_sizes[name] > 1);

const moduleMeasure = toggle("module-measure", ["MACs", "Weights"], update);
const curveMeasure = toggle("curve-measure", CURVES.map(([, label]) => label), update);
const curveSymbol = toggle("curve-symbol", freeSymbols.slice(0, 8), update, Math.max(telling, 0));
const fixable = data.partition.providers.some((provider) => provider.if_fixed);
const withFixed = toggle("provider-shapes", fixable ? ["As it is", "With fixed shapes"] : [], () => drawProviders(withFixed()));

function drawFigures(sizes) {
  byId("figures").replaceChildren(...HEADLINES.map(([name, label, text]) => {
    const value = totals[name](sizes);
    const atLeast = cost.lower_bounds.includes(name) ? "≥ " : "";
    return html("div", { class: "card", "data-quantity": name },
      html("span", {}, label), html("strong", {}, atLeast + text(value)), html("small", {}, exactText(value)));
  }));
  if (graph.latency && cost.estimate) byId("figures").append(estimateCard());
}

// Each part of the latency is the largest of its products.
function estimateCard() {
  const largest = (part) => Math.max(...part.map(([seconds, amount]) => seconds * table.values[amount]));
  const seconds = graph.latency.reduce((sum, part) => sum + largest(part), 0);
  const sign = cost.estimate.roofline || !cost.estimate.complete ? "≥" : "≈";
  const text = seconds < 1 ? `${(1000 * seconds).toPrecision(3)} ms` : `${seconds.toPrecision(3)} s`;
  return html("div", { class: "card", "data-quantity": "latency" },
    html("span", {}, "Estimated latency"), html("strong", {}, `${sign} ${text}`), html("small", {}, `on ${cost.estimate.device}`));
}

function update() {
  const valid = byId("sizes").checkValidity();
  const sizes = valid && completed(new Map([...fields].map(([name, field]) => [name, BigInt(field.valueAsNumber)])));
  const broken = valid ? brokenAt(sizes) : ["each size is a whole number"];
  byId("broken").hidden = !broken.length;
  byId("broken").textContent = `No figures for these sizes. The formulas assume that ${broken[0]}.`;
  document.body.classList.toggle("stale", broken.length > 0);
  if (broken.length && (table.values.length || !cost.reference_totals)) return;
  for (const [name, field] of fields) if (field.readOnly) field.value = sizes.get(name);
  table.values = formulas.map((formula) => Number(formula(sizes)));
  drawFigures(sizes);
  const [weigh, text] = moduleMeasure() ? [(node) => node.weight_bytes, bytesText] : [(node) => table.values[node.macs], countText];
  drawIcicle(moduleTree(weigh), text, update);
  drawMemory(table.values);
  if (freeSymbols.length) drawCurve(sizes, freeSymbols[curveSymbol()], CURVES[curveMeasure()][0], CURVES[curveMeasure()][2]);
  drawNodes();
}

byId("sizes").append(...[...fields].map(([name, field]) => html("label", {}, name, field)));
byId("sizes").hidden = !fields.size;
byId("curve-card").hidden = !freeSymbols.length;
byId("sizes").addEventListener("input", update);
byId("sizes").addEventListener("submit", (event) => event.preventDefault());
byId("conclusion").textContent = data.partition.conclusion;
drawProviders(false);
update();
