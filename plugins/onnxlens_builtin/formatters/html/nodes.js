// Only a page of rows is in the document, which keeps thousands of nodes quick.
const PAGE_ROWS = 25;
const table = { column: 2, descending: true, rows: PAGE_ROWS };

const nodeColumns = (values) => [
  { title: "Node", value: (node) => node.name },
  { title: "Op", value: (node) => node.op },
  { title: "MACs", value: (node) => (node.counted ? values[node.macs] : Infinity), text: countText, isGuess: hasGuessedMacs },
  { title: "Traffic", value: (node) => values[node.traffic], text: bytesText, isPartial: (node) => !node.sized, isGuess: (node) => guessedFormulas[node.traffic] },
  { title: "Weights", value: (node) => node.weight_bytes, text: bytesText, isPartial: mayHideWeights },
  { title: "Order", value: (node) => node.position, text: exactText },
];

function columnHeading({ title, text }, index, onChange) {
  const isSorted = index === table.column;
  const click = () => {
    Object.assign(table, { column: index, descending: isSorted ? !table.descending : Boolean(text) });
    onChange();
  };
  const [order, arrow] = table.descending ? ["descending", " ↓"] : ["ascending", " ↑"];
  const attributes = { class: text ? "figure" : "", "aria-sort": isSorted ? order : "none" };
  return html("th", attributes, button(title, { click }, title, isSorted ? arrow : ""));
}

function nodeCell(node, { value, text, isPartial, isGuess }) {
  if (!text) return html("td", {}, value(node));
  if (value(node) === Infinity) return html("td", { class: "figure bad" }, "uncounted");
  return figureCell(value(node), isGuess?.(node) ? (number) => `≈ ${text(number)}` : text, isPartial?.(node));
}

function drawNodes(paths, values, onChange) {
  const [columns, words] = [nodeColumns(values), byId("search").value.toLowerCase().split(/\s+/)];
  const { value } = columns[table.column];
  const sign = table.descending ? -1 : 1;
  const isSearching = words.some(Boolean);
  const found = graph.nodes
    .filter((_, index) => isSearching || isOpen(paths[index]))
    .filter((node) => words.every((word) => `${node.name} ${node.op} ${node.module.join("/")}`.toLowerCase().includes(word)))
    .sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
  const shown = found.slice(0, table.rows);
  const isWhole = shown.length === found.length;
  const click = () => {
    table.rows = isWhole ? PAGE_ROWS : table.rows + 4 * PAGE_ROWS;
    onChange();
  };
  const more = found.length > PAGE_ROWS ? button("more", { id: "more", click }, isWhole ? "Show fewer" : "Show more") : "";
  byId("nodes-title").textContent = openPath.length ? `Nodes in ${isSearching ? "the whole model" : openPath.join("/")}` : "Nodes";
  redraw("nodes",
    html("div", { class: "scroll" }, html("table", {},
      html("thead", {}, html("tr", {}, ...columns.map((column, index) => columnHeading(column, index, onChange)))),
      html("tbody", {}, ...shown.map((node) => html("tr", {}, ...columns.map((column) => nodeCell(node, column))))))),
    html("p", { class: "hint" }, `${exactText(shown.length)} of ${plural(found.length, "node")} `, more));
}

// The title, this table and the providers each count nodes in their own way.
function nodeCounts() {
  const inFile = Object.values(cost.op_counts).reduce((sum, count) => sum + count, 0);
  const offered = data.partition.providers[0]?.nodes;
  const sentences = [];
  if (inFile !== graph.nodes.length) {
    const constants = cost.op_counts.Constant ?? 0;
    const why = inFile - constants === graph.nodes.length
      ? `its ${plural(constants, "Constant node")} count as weights`
      : "Constant nodes count as weights, functions are opened, and only the branches that are counted appear";
    sentences.push(`The file has ${plural(inFile, "node")}, and this table ${exactText(graph.nodes.length)}: ${why}.`);
  }
  if (offered !== undefined && offered !== graph.nodes.length) {
    const when = data.partition.optimized ? "after ONNX Runtime has folded and fused some" : "with every branch and body";
    sentences.push(`Providers are offered ${plural(offered, "node")}, ${when}.`);
  }
  return sentences.join(" ");
}
