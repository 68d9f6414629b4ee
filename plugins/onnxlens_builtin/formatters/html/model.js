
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

function brokenAt(sizes) {
  try {
    const broken = graph.conditions.filter(([, zero]) => formulas[zero](sizes) !== 0n).map(([text]) => text);
    return graph.axes.some((axis) => formulas[axis](sizes) < 0n) ? [...broken, "no axis is negative"] : broken;
  } catch {
    return ["no size is divided by zero"];
  }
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

function moduleTree(weigh) {
  const root = { name: cost.model, value: 0, children: new Map(), parent: null };
  for (const node of graph.nodes) {
    const value = weigh(node);
    if (!value) continue;
    let module = root;
    root.value += value;
    // Without modules, ops are the only grouping that there is.
    for (const name of node.module.length ? node.module : [node.op, node.name]) {
      if (!module.children.has(name)) module.children.set(name, { name, value: 0, children: new Map(), parent: module });
      module = module.children.get(name);
      module.value += value;
    }
  }
  return root;
}
