
// Elements are only ever given text, never markup.
const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

function svg(tag, attributes = {}, ...children) {
  const namespace = byId("svg-sample").namespaceURI;
  return filled(document.createElementNS(namespace, tag), attributes, children);
}

// A button that keeps the focus when it is drawn anew, by its key.
const button = (key, attributes, ...children) => html("button", { type: "button", "data-key": key, ...attributes }, ...children);

function redraw(id, ...children) {
  const container = byId(id);
  const key = container.contains(document.activeElement) && document.activeElement.dataset.key;
  container.style.minHeight = "";
  container.replaceChildren(...children);
  if (key) [...container.querySelectorAll("button")].find((each) => each.dataset.key === key)?.focus();
}

// A list whose items are made only when it is opened, as they may be thousands.
function opening(summary, items) {
  const list = html("ul");
  const toggle = () => list.replaceChildren(...items().map((item) => html("li", {}, item)));
  return html("details", { toggle }, html("summary", {}, summary), list);
}

const atLeast = (isLowerBound, text) => (isLowerBound ? `≥ ${text}` : text);

function figureCell(value, text, isLowerBound) {
  const exact = html("small", { class: "exact" }, atLeast(isLowerBound, exactText(value)));
  return html("td", { class: "figure" }, atLeast(isLowerBound, text(value)), value < 1000 ? "" : exact);
}

// A row of buttons of which one is pressed. Returns a function that tells which.
function toggle(id, labels, onChange, initial = 0) {
  let chosen = initial;
  const draw = () => redraw(id, ...labels.map((label, index) => {
    const click = () => { chosen = index; draw(); onChange(); };
    return button(`${id}-${index}`, { "aria-pressed": index === chosen, click }, label);
  }));
  if (labels.length > 1) draw();
  return () => chosen;
}

function scaled(value, step, units) {
  let number = Number(value);
  let power = 0;
  for (; Math.abs(number) >= 999.5 && power < units.length - 1; power++) number /= step;
  const text = power === 0 && Number.isInteger(number) ? String(number) : number.toPrecision(3);
  return `${text} ${units[power]}`.trim();
}

const countText = (value) => scaled(value, 1000, ["", "K", "M", "G", "T", "P", "E"]);
const bytesText = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
const exactText = (value) => value.toLocaleString("en-US");
const plural = (count, noun, several = `${noun}s`) => `${exactText(count)} ${count === 1 ? noun : several}`;

function percent(share) {
  if (share === null) return "–";
  if (share === 0 || share === 1) return `${100 * share}%`;
  if (share < 0.0005) return "<0.1%";
  return share >= 0.9995 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}
