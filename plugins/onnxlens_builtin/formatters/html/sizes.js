// The fields for sizes, what is wrong with them, and their place in the URL.
const NEARBY = 256n;
const guesses = new Set(cost.symbols.filter(({ origin }) => origin === "data").map(({ name }) => name));
const isGuessed = (index) => [...namesIn(index)].some((name) => guesses.has(name));

// Inputs come first, and then the sizes from data that MACs depend on.
function rank({ name }) {
  if (!guesses.has(name)) return 0;
  return namesIn(graph.totals.macs).has(name) ? 1 : 2;
}

const fields = new Map([...cost.symbols].sort((a, b) => rank(a) - rank(b)).map(({ name }) => {
  const field = html("input", { type: "number", min: 0, max: 1e15, required: "", name, value: cost.reference_sizes[name] ?? "" });
  field.readOnly = Object.hasOwn(graph.decided_sizes, name);
  return [name, field];
}));
const freeSymbols = [...fields.keys()].filter((name) => !fields.get(name).readOnly);

// The sizes in the fields. Null if there are no figures for them, and then the field to blame says why.
function chosenSizes() {
  const unreadable = freeSymbols.find((name) => !fields.get(name).validity.valid);
  if (unreadable) return blame(unreadable, "No figures yet: give a whole number.");
  const chosen = new Map(freeSymbols.map((name) => [name, BigInt(fields.get(name).valueAsNumber)]));
  const broken = brokenAt(chosen);
  if (broken) {
    const suspects = freeSymbols.filter((name) => broken.names.has(name) || !broken.names.size);
    const name = suspects.find((each) => fields.get(each) === document.activeElement) ?? suspects[0] ?? freeSymbols[0];
    const nearest = name && nearestThatHolds(chosen, name);
    return blame(name, `No figures: ${broken.reason}.${nearest ? ` Try ${nearest}.` : ""}`);
  }
  blame(null, "");
  const sizes = completed(chosen);
  for (const [name, field] of fields) if (field.readOnly) field.value = sizes.get(name);
  return sizes;
}

function blame(name, message) {
  for (const [each, field] of fields) field.setAttribute("aria-invalid", each === name);
  fields.get(name)?.parentElement.after(byId("broken"));
  Object.assign(byId("broken"), { hidden: !message, textContent: message });
  if (message) byId("size-bar").open = true;
  return null;
}

// Close by, as for a multiple; or else the last that holds on the way from the reference size, as for a limit.
function nearestThatHolds(chosen, name) {
  const holds = (size) => size > 0n && !brokenAt(new Map(chosen).set(name, size));
  let [good, bad] = [BigInt(cost.reference_sizes[name] ?? 0), chosen.get(name)];
  for (let step = 1n; step <= NEARBY; step++) {
    const found = [bad + step, bad - step].find(holds);
    if (found) return found;
  }
  if (!holds(good)) return null;
  for (let middle = (good + bad) / 2n; middle !== good && middle !== bad; middle = (good + bad) / 2n) {
    if (holds(middle)) good = middle;
    else bad = middle;
  }
  return good;
}

function readSizesFromUrl() {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const name of freeSymbols) fields.get(name).value = saved.get(name) ?? fields.get(name).defaultValue;
}

function noteSizes() {
  const pairs = freeSymbols.map((name) => [name, fields.get(name).value]);
  byId("size-summary").textContent = `Sizes: ${pairs.map(([name, size]) => `${name}${guesses.has(name) ? "≈" : "="}${size}`).join(", ")}`;
  const changed = String(new URLSearchParams(pairs.filter(([name, size]) => size !== fields.get(name).defaultValue)));
  // A notebook's frame has no address of its own.
  if (location.protocol !== "about:" && changed !== location.hash.slice(1)) history.replaceState(null, "", `#${changed}`);
}

function showSizeFields(onChange) {
  const label = ([name, field]) => (guesses.has(name)
    ? html("label", { class: "guess" }, html("span", {}, name, html("small", {}, "a guess: data decides it")), field)
    : html("label", {}, html("span", {}, name), field));
  const bar = byId("size-bar");
  byId("sizes").append(...[...fields].map(label));
  byId("sizes").addEventListener("input", onChange);
  byId("sizes").addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", () => { readSizesFromUrl(); onChange(); });
  bar.hidden = !fields.size;
  bar.open = fields.size <= innerWidth / 160;
  // Whatever gets the focus is scrolled clear of the bar.
  new ResizeObserver(() => document.body.style.setProperty("--bar", `${bar.offsetHeight + 12}px`)).observe(bar);
  readSizesFromUrl();
}
