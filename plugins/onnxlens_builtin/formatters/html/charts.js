
const ROW_HEIGHT = 30;
const ICICLE_ROWS = 6;
let zoomPath = [];

const pathOf = (module) => (module.parent ? [...pathOf(module.parent), module.name] : []);

// A module that holds nothing but one other shares a row with it.
function innermost(module) {
  const [only, ...others] = module.children.values();
  return only && !others.length && only.value === module.value ? innermost(only) : module;
}

function drawIcicle(tree, text, redraw) {
  const top = innermost(zoomPath.reduce((module, name) => module.children.get(name) ?? module, tree));
  const boxes = [];
  let rows = 1;

  function place(outer, left, row, hue) {
    const module = innermost(outer);
    const width = module.value / top.value;
    const path = pathOf(module);
    const name = row ? path.slice(pathOf(outer).length - 1).join("/") : [tree.name, ...path].join("/");
    const click = () => { zoomPath = row ? path : []; redraw(); };
    const title = `${path.join("/") || name}\n${text(module.value)}, ${percent(module.value / tree.value)}`;
    const style = `left:${100 * left}%;width:${100 * width}%;top:${row * ROW_HEIGHT}px;--hue:${hue}`;
    const label = width > 0.03 ? `${name} · ${text(module.value)}` : "";
    boxes.push(html("button", { type: "button", class: label ? "" : "narrow", title, style, click }, label));
    rows = Math.max(rows, row + 1);
    [...module.children.values()].forEach((child, index) => {
      if (row + 1 < ICICLE_ROWS && child.value / top.value > 0.002) {
        place(child, left, row + 1, width > 0.5 ? (225 + 47 * index) % 360 : hue);
      }
      left += child.value / top.value;
    });
  }

  if (tree.value) place(top, 0, 0, 225);
  byId("modules").replaceChildren(...(boxes.length ? boxes : ["There are none."]));
  byId("modules").style.height = `${rows * ROW_HEIGHT}px`;
}

// A line from zero, with one point marked.
function drawLine(id, points, mark, { text, xTitle, markText }) {
  const [width, height, left, right, top, bottom] = [byId(id).clientWidth || 520, 200, 62, 14, 20, 22];
  const [maxX, maxY] = [0, 1].map((axis) => points.reduce((most, point) => Math.max(most, point[axis]), 1));
  const x = (value) => left + (value / maxX) * (width - left - right);
  const y = (value) => height - bottom - (value / maxY) * (height - top - bottom);
  const line = points.map(([a, b]) => `${x(a).toFixed(1)},${y(b).toFixed(1)}`).join(" ");
  const grid = [0, 0.5, 1].flatMap((share) => [
    svg("line", { class: "grid", x1: left, x2: width - right, y1: y(share * maxY), y2: y(share * maxY) }),
    svg("text", { x: left - 6, y: y(share * maxY) + 4, "text-anchor": "end" }, text(Math.round(share * maxY))),
  ]);
  const labels = [[0, "0", "start"], [maxX / 2, xTitle, "middle"], [maxX, exactText(maxX), "end"]];
  const anchor = mark[0] > 0.9 * maxX ? "end" : mark[0] < 0.1 * maxX ? "start" : "middle";
  byId(id).replaceChildren(svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": markText },
    ...grid,
    ...labels.map(([at, label, side]) => svg("text", { x: x(at), y: height - 6, "text-anchor": side }, label)),
    svg("polygon", { class: "area", points: `${x(points[0][0])},${y(0)} ${line} ${x(points.at(-1)[0])},${y(0)}` }),
    svg("polyline", { class: "trace", points: line }),
    svg("circle", { class: "marker", cx: x(mark[0]), cy: y(mark[1]), r: 4 }),
    svg("text", { class: "marker", x: x(mark[0]), y: y(mark[1]) - 8, "text-anchor": anchor }, markText),
  ));
}

function drawMemory(values) {
  const live = liveBytes(values);
  const at = live.reduce((best, bytes, position) => (bytes > live[best] ? position : best), 0);
  const style = { text: bytesText, xTitle: "nodes in running order", markText: `peak ${bytesText(live[at])}` };
  drawLine("memory", live.map((bytes, position) => [position, bytes]), [at, live[at]], style);
  const held = graph.activations.filter(([, , first, last]) => first <= at && at <= last);
  const [largest] = held.sort((a, b) => values[b[1]] - values[a[1]]);
  const node = graph.nodes.find((each) => each.position === at);
  byId("peak").textContent = node && largest
    ? `The peak is at ${node.name}. The largest value there is ${largest[0]}, ${bytesText(values[largest[1]])}.`
    : "";
}

// Up to four times the chosen size, where the model's assumptions hold.
function drawCurve(sizes, symbol, quantity, text) {
  const current = sizes.get(symbol);
  const steps = Array.from({ length: 28 }, (_, step) => ((current < 7n ? 7n : current) * BigInt(step + 1)) / 7n);
  const tried = [...new Set([...steps, current])].sort((a, b) => (a < b ? -1 : 1));
  const points = tried
    .map((size) => completed(new Map(sizes).set(symbol, size)))
    .filter((each) => each.get(symbol) === current || !brokenAt(each).length)
    .map((each) => [Number(each.get(symbol)), Number(totals[quantity](each))]);
  const mark = points.find(([size]) => size === Number(current));
  drawLine("curve", points, mark, { text, xTitle: symbol, markText: text(mark[1]) });
}
