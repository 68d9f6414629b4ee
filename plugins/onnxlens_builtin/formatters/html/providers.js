const FREE = "Shape arithmetic, at no cost";

// Runs of neighbouring nodes that share a partition, or share the CPU.
function runsOf(provider) {
  const partitionOf = new Map(provider.partitions.flatMap((part, index) => part.nodes.map((name) => [name, index])));
  const reasonOf = new Map(provider.rejected.map(({ node, op, reason, free }) => [node, free ? FREE : `${op}: ${reason}`]));
  const runs = [];
  provider.order.forEach((name, start) => {
    const partition = partitionOf.get(name);
    if (!runs.length || runs.at(-1).partition !== partition) runs.push({ partition, start, name, length: 0, reasons: new Set() });
    runs.at(-1).length++;
    if (partition === undefined) runs.at(-1).reasons.add(reasonOf.get(name));
  });
  return runs;
}

function runText({ partition, name, length, reasons }, provider) {
  const taken = provider.node_by_node ? `On ${provider.name}` : `Partition ${partition + 1}`;
  const where = `${partition === undefined ? "On the CPU" : taken}: ${plural(length, "node")} from ${name}`;
  return [where, ...reasons].join(". ");
}

function strip(provider) {
  const boxes = runsOf(provider).map((run) => {
    const look = run.partition === undefined ? { class: "cpu" } : { style: `--hue:${(150 + 67 * run.partition) % 360}` };
    return svg("rect", { x: run.start, width: run.length, height: 1, ...look }, svg("title", {}, runText(run, provider)));
  });
  const frame = { viewBox: `0 0 ${provider.nodes || 1} 1`, preserveAspectRatio: "none", "shape-rendering": "crispEdges" };
  return svg("svg", { class: "strip", ...frame }, ...boxes);
}

// Ranked by the MACs, and then the nodes, that each keeps on the CPU.
function reasonList(provider) {
  const counts = new Map();
  for (const { op, reason, macs } of provider.rejected.filter(({ free }) => !free)) {
    if (!counts.has(reason)) counts.set(reason, { reason, ops: new Set(), nodes: 0, macs: 0 });
    counts.get(reason).ops.add(op);
    counts.get(reason).nodes++;
    counts.get(reason).macs += macs ?? 0;
  }
  const share = (macs) => (macs && provider.macs ? ` (${percent(macs / provider.macs)} of MACs)` : "");
  const lines = [...counts.values()].sort((a, b) => b.macs - a.macs || b.nodes - a.nodes)
    .map(({ reason, ops, nodes, macs }) => html("li", {}, `${exactText(nodes)} × ${[...ops].join(", ")}: ${reason}${share(macs)}`));
  const rest = html("details", {}, html("summary", {}, plural(lines.length - 3, "more reason")), html("ul", {}, ...lines.slice(3)));
  return [html("ul", {}, ...lines.slice(0, 3)), ...(lines.length > 3 ? [rest] : [])];
}

function standing({ partitions, copies, node_by_node, mac_share }) {
  const pieces = node_by_node ? plural(copies, "copy", "copies") : plural(partitions, "partition");
  return mac_share === null ? pieces : `${pieces} with ${percent(mac_share)} of MACs`;
}

function plan(name) {
  const advice = data.advice.find((each) => each.provider === name);
  if (!advice?.steps.length) return [];
  if (advice.refusal) return [html("p", { class: "hint" }, advice.conclusion)];
  const steps = advice.steps.map((step) => step.transform).join(", then ");
  if (advice.after.verdict === "no") return [html("p", { class: "hint" }, `Even after ${steps}, the verdict is no: ${advice.after.why}.`)];
  const summary = `Plan: ${steps} → ${advice.after.verdict}: ${advice.after.why}`;
  const commands = advice.steps.map((step) => step.command).join("\n");
  const copyable = html("div", { class: "commands" }, html("pre", { tabindex: 0 }, commands), button("", { class: "copy" }, "Copy"));
  const tied = Object.keys(advice.fixed_shapes).length ? html("p", { class: "hint" }, "fix-shapes ties the model to the sizes typed above.") : "";
  return [html("details", {}, html("summary", { class: "plan" }, summary), copyable, tied)];
}

// Commands give the sizes that were typed. One that would give sizes at which the model fails cannot be copied.
function writeCommands(sizes) {
  for (const block of document.querySelectorAll(".commands")) {
    const text = block.querySelector("pre");
    text.dataset.planned ??= text.textContent;
    const flags = graph.size_flags.filter(([word]) => text.dataset.planned.includes(` ${word} `));
    Object.assign(block.querySelector("button"), { disabled: !sizes && flags.length > 0, textContent: "Copy" });
    let commands = text.dataset.planned;
    for (const [word, before, axes, after] of flags) {
      const numbers = axes.map((index) => (sizes ? formulas[index](sizes) : "?"));
      commands = commands.split(` ${word} `).join(` ${before}${numbers.join(",")}${after} `);
    }
    text.textContent = commands;
  }
}

// A checker's own failure is the start of one of its warnings.
function troubles({ failure, warnings, live }) {
  if (!failure || warnings.some((warning) => warning.startsWith(failure))) return warnings;
  return live ? [failure] : [failure, ...warnings];
}

function drawProviders(fixed) {
  const sizes = Object.entries(data.partition.reference_sizes).map(([name, size]) => `${name}=${size}`).join(", ");
  const cards = data.partition.providers.map((asItIs) => {
    const provider = fixed ? asItIs.if_fixed : asItIs;
    const tone = { yes: "good", no: "bad", maybe: "" }[provider.verdict];
    const figures = standing({ ...provider, partitions: provider.partitions.length });
    const estimates = Object.entries(provider.estimated_bytes).map(([label, size]) => `Estimated ${label}: ${bytesText(size)}.`);
    return html("div", { class: "provider" },
      html("div", { class: "heading" },
        html("h3", {}, `${provider.name} `, html("span", { class: tone }, `${provider.verdict}: ${provider.why}`)),
        `${figures}; ${exactText(provider.supported_nodes)} of ${plural(provider.nodes, "node")}`),
      strip(provider),
      ...reasonList(provider),
      opening("Each stretch, in order", () => runsOf(provider).map((run) => runText(run, provider))),
      ...troubles(provider).map((warning) => html("p", { class: "bad" }, warning)),
      ...plan(provider.name),
      html("p", { class: "hint" }, [...provider.notes, ...estimates].join(" ")));
  });
  const key = "Each colour is a partition, and grey is the CPU.";
  const notes = [key, sizes && `Shares and fixed shapes are at ${sizes}, whatever is typed above.`, ...data.partition.notes];
  byId("providers").replaceChildren(html("p", { class: "hint" }, notes.join(" ")), ...cards);
}
