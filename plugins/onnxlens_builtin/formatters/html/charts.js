// A line from zero, with one point marked.
function lineChart(id, points, mark, { text, xTitle, markText }) {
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
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": markText },
    ...grid,
    ...labels.map(([at, label, side]) => svg("text", { x: x(at), y: height - 6, "text-anchor": side }, label)),
    svg("polygon", { class: "area", points: `${x(points[0][0])},${y(0)} ${line} ${x(points.at(-1)[0])},${y(0)}` }),
    svg("polyline", { class: "trace", points: line }),
    svg("circle", { class: "marker", cx: x(mark[0]), cy: y(mark[1]), r: 4 }),
    svg("text", { class: "marker", x: x(mark[0]), y: y(mark[1]) - 8, "text-anchor": anchor }, markText),
  );
}

function drawMemory(values) {
  const [live, isPartial] = [liveBytes(values), isLowerBound("peak_activation_bytes")];
  const at = live.reduce((best, bytes, position) => (bytes > live[best] ? position : best), 0);
  const style = { text: bytesText, xTitle: "nodes in running order", markText: `peak ${atLeast(isPartial, bytesText(live[at]))}` };
  const chart = lineChart("memory", live.map((bytes, position) => [position, bytes]), [at, live[at]], style);
  const held = graph.activations.filter(([, , first, last]) => first <= at && at <= last);
  const [largest] = held.sort((a, b) => values[b[1]] - values[a[1]]);
  const node = graph.nodes.find((each) => each.position === at);
  const peak = node && largest
    ? `The peak is at ${node.name}. The largest value there is ${largest[0]}, ${bytesText(values[largest[1]])}.`
    : "";
  const caveat = isPartial ? " Values of unknown size are left out, so the true peak may be elsewhere." : "";
  redraw("memory", chart, html("p", { id: "peak", class: "hint" }, peak + caveat));
}

// Up to four times the chosen size, where the model's assumptions hold.
function drawCurve(sizes, typed, symbol, quantity, text) {
  const current = sizes.get(symbol);
  const steps = Array.from({ length: 28 }, (_, step) => ((current < 7n ? 7n : current) * BigInt(step + 1)) / 7n);
  const tried = [...new Set([...steps, current])].sort((a, b) => (a < b ? -1 : 1));
  const points = tried
    .map((size) => (size === current ? sizes : followed(new Map(typed).set(symbol, size))))
    .filter((each) => !brokenAt(each))
    .map(completed)
    .map((each) => [Number(each.get(symbol)), Number(totals[quantity](each))]);
  const mark = points.find(([size]) => size === Number(current));
  const markText = atLeast(isLowerBound(quantity), text(mark[1]));
  const caveat = isLowerBound(quantity) ? html("p", { class: "hint" }, "The whole curve is a lower bound.") : "";
  redraw("curve", lineChart("curve", points, mark, { text, xTitle: symbol, markText }), caveat);
}
