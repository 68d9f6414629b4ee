
// Runs of neighbouring nodes that share a partition, or share the CPU.
function runsOf(provider) {
  const partitionOf = new Map(provider.partitions.flatMap((part, index) => part.nodes.map((name) => [name, index])));
  const reasonOf = new Map(provider.rejected.map(({ node, op, reason }) => [node, `${op}: ${reason}`]));
  const runs = [];
  provider.order.forEach((name, start) => {
    const partition = partitionOf.get(name);
    if (!runs.length || runs.at(-1).partition !== partition) runs.push({ partition, start, name, length: 0, reasons: new Set() });
    runs.at(-1).length++;
    if (partition === undefined) runs.at(-1).reasons.add(reasonOf.get(name));
  });
  return runs;
}

function strip(provider) {
  const boxes = runsOf(provider).map(({ partition, start, name, length, reasons }) => {
    const onCpu = partition === undefined;
    const where = `${onCpu ? "On the CPU" : `Partition ${partition + 1}`}: ${plural(length, "node")} from ${name}`;
    const look = onCpu ? { class: "cpu" } : { style: `--hue:${(150 + 67 * partition) % 360}` };
    const title = svg("title", {}, [where, ...[...reasons].slice(0, 8)].join("\n"));
    return svg("rect", { x: start, width: length, height: 1, ...look }, title);
  });
  const frame = { viewBox: `0 0 ${provider.nodes || 1} 1`, preserveAspectRatio: "none", "shape-rendering": "crispEdges" };
  return svg("svg", { class: "strip", ...frame }, ...boxes);
}

function reasonList(provider) {
  const counts = new Map();
  for (const { op, reason } of provider.rejected) {
    if (!counts.has(reason)) counts.set(reason, { reason, ops: new Set(), nodes: 0 });
    counts.get(reason).ops.add(op);
    counts.get(reason).nodes++;
  }
  const lines = [...counts.values()].sort((a, b) => b.nodes - a.nodes)
    .map(({ reason, ops, nodes }) => html("li", {}, `${exactText(nodes)} × ${[...ops].join(", ")}: ${reason}`));
  const rest = html("details", {}, html("summary", {}, plural(lines.length - 3, "more reason")), html("ul", {}, ...lines.slice(3)));
  return [html("ul", {}, ...lines.slice(0, 3)), ...(lines.length > 3 ? [rest] : [])];
}

const standing = ({ partitions, mac_share }) => `${plural(partitions, "partition")} with ${percent(mac_share)} of MACs`;

function plan(name) {
  const advice = data.advice.find((each) => each.provider === name);
  if (!advice?.steps.length) return [];
  const summary = `Plan: ${advice.steps.map((step) => step.transform).join(", then ")} → ${standing(advice.after)}`;
  const commands = advice.steps.map((step) => step.command).join("\n");
  return [html("details", {}, html("summary", { class: "plan" }, summary), html("pre", {}, commands))];
}

function drawProviders(fixed) {
  const sizes = Object.entries(data.partition.reference_sizes).map(([name, size]) => `${name}=${size}`).join(", ");
  const cards = data.partition.providers.map((asItIs) => {
    const provider = fixed ? asItIs.if_fixed : asItIs;
    const tone = { yes: "good", no: "bad", maybe: "" }[provider.verdict];
    const figures = standing({ ...provider, partitions: provider.partitions.length });
    return html("div", { class: "provider" },
      html("div", { class: "heading" },
        html("h3", {}, `${provider.name}: `, html("span", { class: tone }, provider.verdict)),
        `${figures}; ${exactText(provider.supported_nodes)} of ${plural(provider.nodes, "node")}`),
      strip(provider),
      ...reasonList(provider),
      ...provider.warnings.map((warning) => html("p", { class: "bad" }, warning)),
      ...plan(provider.name),
      html("p", { class: "hint" }, provider.notes.join(" ")));
  });
  const key = "Each colour is a partition, and grey is the CPU; point at a stretch for its reasons.";
  const notes = [key, sizes && `Shares, and fixed shapes, are at ${sizes}.`, ...data.partition.notes];
  byId("providers").replaceChildren(html("p", { class: "hint" }, notes.join(" ")), ...cards);
}
