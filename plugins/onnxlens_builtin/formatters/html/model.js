
// The report's figures at whatever sizes the reader chooses.
const data = JSON.parse(byId("data").textContent);
const { cost, graph } = data;
const formulas = graph.formulas.map(compileFormula);
const totals = Object.fromEntries(Object.entries(graph.totals).map(([name, index]) => [name, formulas[index]]));

// Sizes that others decide, such as total = past + seq, follow them.
function completed(chosen) {
  const sizes = new Map(chosen);
  for (const [name, index] of Object.entries(graph.decided_sizes)) sizes.set(name, formulas[index](chosen));
  return sizes;
}

const namesIn = (index) => new Set(graph.formulas[index].match(/[A-Za-z_]\w*/g));
const isLowerBound = (quantity) => cost.lower_bounds.includes(quantity);
const mayHideWeights = (node) => !node.counted && isLowerBound("weight_bytes");

// Each is a formula that must be zero, with its text, or one that must not be negative.
const conditions = [
  ...graph.conditions.map(([text, index]) => ({ index, reason: inWords(text), holds: (value) => value === 0n })),
  ...graph.axes.map((index) => ({ index, reason: "these sizes do not fit together", holds: (value) => value >= 0n })),
].map((condition) => ({ ...condition, names: namesIn(condition.index) }));
const DIVIDES_BY_ZERO = { reason: "a size would be divided by zero", names: new Set() };

// The conditions that these sizes break.
function allBrokenAt(chosen) {
  try {
    const sizes = completed(chosen);
    return conditions.filter((each) => !each.holds(formulas[each.index](sizes)));
  } catch {
    return [DIVIDES_BY_ZERO];
  }
}

// The first of them, which is quicker to find.
function brokenAt(chosen) {
  try {
    const sizes = completed(chosen);
    return conditions.find((each) => !each.holds(formulas[each.index](sizes)));
  } catch {
    return DIVIDES_BY_ZERO;
  }
}

function inWords(condition) {
  if (condition.length > 90 || condition.includes("//")) return "the sizes inside the model would not line up";
  const words = { "<=": "is at most", ">=": "is at least", "==": "equals" };
  return `the formulas hold only if ${condition.replace(/<=|>=|==/g, (sign) => words[sign])}`;
}

function liveBytes(values) {
  const length = graph.nodes.reduce((most, node) => Math.max(most, node.position + 1), 1);
  const changes = new Array(length + 1).fill(0);
  for (const [, size, first, last] of graph.activations) {
    changes[first] += values[size];
    changes[last + 1] -= values[size];
  }
  let live = 0;
  return changes.slice(0, length).map((change) => (live += change));
}
