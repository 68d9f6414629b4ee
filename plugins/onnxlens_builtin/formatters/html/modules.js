// The modules as rows of boxes, each as wide as its share.
const ROW_HEIGHT = 30;
const ICICLE_ROWS = 5;
const LABEL_PIXELS = 44;
const FOLD_FROM = 3;
const UNKNOWN_SHARE = 0.15;
let openPath = [];
let cameFrom = [];

// Without modules, ops are the only grouping that there is.
const hasModules = graph.nodes.some((node) => node.module.length);
const writtenPath = (node) => (hasModules ? node.module : [node.op]);
const unnumbered = (name) => name.replace(/(^|[._])\d+$/, "$1*");

// By module, the ops that do its work and where they stand in it. Layers are alike if these are.
function moduleContents() {
  const contents = new Map();
  for (const node of graph.nodes.filter((each) => graph.formulas[each.macs] !== "0" || !each.counted)) {
    const path = writtenPath(node);
    path.forEach((_, depth) => {
      const module = path.slice(0, depth + 1).join("/");
      if (!contents.has(module)) contents.set(module, []);
      contents.get(module).push([...path.slice(depth + 1), node.op].join("/"));
    });
  }
  return new Map([...contents].map(([module, ops]) => [module, ops.sort().join()]));
}

// Only numbers that follow one another are a range. Others are spelt out, as in "model.{2, 4, 6–8} ×5".
function familyLabel(names) {
  const numberOf = (name) => Number(name.match(/\d+$/)[0]);
  const sorted = [...names].sort((a, b) => numberOf(a) - numberOf(b));
  const runs = [];
  for (const number of sorted.map(numberOf)) {
    if (runs.at(-1)?.last === number - 1) runs.at(-1).last = number;
    else runs.push({ first: number, last: number });
  }
  if (runs.length === 1) return `${sorted[0]} … ${sorted.at(-1)} ×${names.length}`;
  const numbers = runs.map(({ first, last }) => (first === last ? first : `${first}–${last}`));
  return `${names[0].replace(/\d+$/, "")}{${numbers.join(", ")}} ×${names.length}`;
}

// For each node, its path with repeated layers as one, such as "layers.0 … layers.29 ×30".
function foldedPaths() {
  const [contents, families] = [moduleContents(), new Map()];
  function familyOf(path, depth) {
    const module = path.slice(0, depth + 1);
    const key = `${module.map(unnumbered).join("/")} ${contents.get(module.join("/"))}`;
    if (!families.has(key)) families.set(key, new Set());
    return families.get(key).add(path[depth]);
  }
  const paths = graph.nodes.map(writtenPath);
  const kin = paths.map((path) => path.map((_, depth) => familyOf(path, depth)));
  const repeated = [...families.values()].filter(({ size }) => size >= FOLD_FROM);
  const labels = new Map(repeated.map((names) => [names, familyLabel([...names])]));
  return paths.map((path, index) => path.map((name, depth) => labels.get(kin[index][depth]) ?? name));
}

const pathsByFolding = [foldedPaths(), graph.nodes.map(writtenPath)];
const canFold = String(pathsByFolding[0]) !== String(pathsByFolding[1]);
const isInside = (path, module) => module.every((name, depth) => path[depth] === name);
const isOpen = (path) => isInside(path, openPath);

// A module. Its own nodes are boxes too, by op. What is unknown gets some room, or it would vanish.
function moduleTree(paths, { weigh, isPartial, isGuess }, top) {
  const box = (name, path) => ({ name, path, value: 0, room: 0, nodes: 0, partial: false, guessed: false, children: new Map() });
  const root = box(top.at(-1) ?? cost.model, top);
  const inside = graph.nodes.map((node, index) => [node, paths[index]]).filter(([, path]) => isInside(path, top));
  const known = inside.reduce((sum, [node]) => sum + weigh(node), 0);
  const roomForUnknown = (UNKNOWN_SHARE * known || 1) / inside.filter(([node]) => isPartial(node)).length;
  for (const [node, path] of inside.filter(([each]) => weigh(each) || isPartial(each))) {
    const chain = [root];
    for (let depth = top.length; depth <= path.length; depth++) {
      const isOwn = depth === path.length;
      const [key, { children }] = [isOwn ? `op ${node.op}` : `module ${path[depth]}`, chain.at(-1)];
      if (!children.has(key)) children.set(key, isOwn ? box(node.op, null) : box(path[depth], path.slice(0, depth + 1)));
      chain.push(children.get(key));
    }
    for (const each of chain) {
      each.value += weigh(node);
      each.room += weigh(node) + (isPartial(node) ? roomForUnknown : 0);
      each.nodes++;
      each.partial ||= isPartial(node);
      each.guessed ||= isGuess(node);
    }
  }
  return root;
}

// A module that holds nothing but one other shares a box with it.
function innermost(module) {
  const [only, ...others] = module.children.values();
  return only?.path && !others.length ? innermost(only) : module;
}

const amount = (module, text) => atLeast(module.partial, `${module.guessed ? "≈ " : ""}${text(module.value)}`);

function boxName(module) {
  if (!module.path) return `${module.name} (${plural(module.nodes, "node")})`;
  return innermost(module).path.slice(module.path.length - 1).join("/");
}

function icicle(tree, text, open) {
  const [boxes, pixels] = [[], byId("modules").clientWidth / tree.room];
  let rows = 1;

  function placeChildren(parent, left, row, hue) {
    [...parent.children.values()].forEach((module, index) => {
      const inner = innermost(module);
      const ownHue = parent.room > tree.room / 2 ? (225 + 47 * (index + row)) % 360 : hue;
      if (module.room * pixels >= 2) {
        const style = `left:${100 * left / tree.room}%;width:${100 * module.room / tree.room}%;top:${row * ROW_HEIGHT}px;--hue:${ownHue}`;
        const label = `${boxName(module)} · ${amount(module, text)}`;
        const isWide = module.room * pixels >= LABEL_PIXELS;
        const look = { class: `box${module.partial ? " partial" : ""}${module.path ? "" : " own"}`, style, title: label };
        const action = { click: () => open(inner.path), "aria-label": label, tabindex: isWide ? 0 : -1 };
        boxes.push(module.path ? button("", { ...look, ...action }, isWide ? label : "") : html("span", look, isWide ? label : ""));
        rows = Math.max(rows, row + 1);
        const hasModulesInside = [...inner.children.values()].some((child) => child.path);
        if (isWide && hasModulesInside && row + 1 < ICICLE_ROWS) placeChildren(inner, left, row + 1, ownHue);
      }
      left += module.room;
    });
  }

  placeChildren(tree, 0, 0, 225);
  return html("div", { class: "icicle", style: `height:${rows * ROW_HEIGHT}px` }, ...boxes);
}

// The top row again, for boxes that are too narrow to read or to reach by keyboard.
function moduleList(tree, text, open) {
  const line = (module) => {
    const name = module.path ? button("", { click: () => open(innermost(module).path) }, boxName(module)) : boxName(module);
    const share = tree.partial ? "" : `, ${percent(module.value / tree.value)}`;
    return html("span", {}, name, ` ${amount(module, text)} (${exactText(module.value)}${share})`);
  };
  return opening("As a list, with exact values", () => [...tree.children.values()].sort((a, b) => b.room - a.room).map(line));
}

// The depths on the way to the open module that have a box of their own.
function stops(paths, measure) {
  const depths = [0];
  let module = moduleTree(paths, measure, []);
  for (let depth = 1; depth <= openPath.length; depth++) {
    module = module?.children.get(`module ${openPath[depth - 1]}`);
    if (depth === openPath.length || !module || innermost(module) === module) depths.push(depth);
  }
  return depths;
}

// The open module is part of the browser's history, so that Back leaves it. A notebook's frame has no history.
function remember(how) {
  if (location.protocol !== "about:") history[how]({ openPath, cameFrom, folding: unfolded() }, "");
}

function recall() {
  const isKnown = history.state?.folding === unfolded();
  ({ openPath, cameFrom } = isKnown ? history.state : { openPath: [], cameFrom: [] });
}

function drawModules(paths, measure, onOpen) {
  const open = (path) => {
    cameFrom = openPath;
    openPath = path;
    remember("pushState");
    byId("search").value = "";
    onOpen();
    byId("trail").lastChild.focus();
  };
  const tree = moduleTree(paths, measure, openPath);
  const total = ` · ${amount(tree, measure.text)}`;
  const depths = stops(paths, measure);
  const goTo = (depth) => () => open(openPath.slice(0, depth));
  const steps = depths.map((depth, index) => {
    const isHere = depth === openPath.length;
    const name = index ? openPath.slice(depths[index - 1], depth).join("/") : cost.model;
    return button(`level-${depth}`, { "aria-current": isHere, click: goTo(depth) }, name, isHere ? total : "");
  });
  // A box in a lower row is several levels down, and one click undoes that too.
  const hasJumped = isInside(openPath, cameFrom) && cameFrom.length < depths.at(-2);
  const back = hasJumped ? [button("back", { click: goTo(cameFrom.length) }, "← Back")] : [];
  const up = openPath.length ? [button("up", { click: goTo(depths.at(-2)) }, "↑ Up")] : [];
  redraw("trail", ...back, ...up, ...steps);
  if (!tree.room) return redraw("modules", "There are none.");
  const hatched = tree.partial ? " Hatched boxes hold uncounted nodes, so their widths are not to scale." : "";
  const guessed = tree.guessed ? " ≈ marks a figure that rests on a guessed size." : "";
  const hint = html("p", { class: "hint" }, `Choose a module to see what is inside it, and its nodes below.${hatched}${guessed}`);
  return redraw("modules", icicle(tree, measure.text, open), hint, moduleList(tree, measure.text, open));
}
