
// Only a page of rows is in the document, which keeps thousands of nodes quick.
const PAGE_ROWS = 25;
const table = { column: 2, descending: true, rows: PAGE_ROWS, values: [] };
const columns = [
  { title: "Node", value: (node) => node.name },
  { title: "Op", value: (node) => node.op },
  { title: "MACs", value: (node) => (node.counted ? table.values[node.macs] : Infinity), text: countText },
  { title: "Traffic", value: (node) => table.values[node.traffic], text: bytesText },
  { title: "Weights", value: (node) => node.weight_bytes, text: bytesText },
  { title: "Order", value: (node) => node.position, text: exactText },
];

function columnHeading({ title, text }, index) {
  const sorted = index === table.column;
  const click = () => {
    Object.assign(table, { column: index, descending: sorted ? !table.descending : Boolean(text) });
    drawNodes();
  };
  const arrow = sorted ? (table.descending ? " ↓" : " ↑") : "";
  return html("th", { class: text ? "figure" : "" }, html("button", { type: "button", click }, title + arrow));
}

function nodeRow(node) {
  const cell = ({ value, text }) => (text
    ? html("td", { class: "figure" }, value(node) === Infinity ? "uncounted" : text(value(node)))
    : html("td", {}, value(node)));
  return html("tr", {}, ...columns.map(cell));
}

function drawNodes() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const { value } = columns[table.column];
  const sign = table.descending ? -1 : 1;
  const found = graph.nodes
    .filter((node) => words.every((word) => `${node.name} ${node.op} ${node.module.join("/")}`.toLowerCase().includes(word)))
    .sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
  const shown = found.slice(0, table.rows);
  byId("nodes").replaceChildren(html("table", {},
    html("thead", {}, html("tr", {}, ...columns.map(columnHeading))),
    html("tbody", {}, ...shown.map(nodeRow))));
  byId("shown").textContent = `${exactText(shown.length)} of ${plural(found.length, "node")}`;
  byId("more").hidden = shown.length === found.length;
}

byId("search").addEventListener("input", () => { table.rows = PAGE_ROWS; drawNodes(); });
byId("more").addEventListener("click", () => { table.rows += 4 * PAGE_ROWS; drawNodes(); });
