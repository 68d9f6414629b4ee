// The fields for sizes, what is wrong with them, and their place in the URL.
const isGuessed = (index) => [...namesIn(index)].some((name) => guesses.has(name));

const guessedFormulas = graph.formulas.map((_, index) => guesses.size > 0 && isGuessed(index));
const hasGuessedMacs = (node) => guessedFormulas[node.macs];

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

// The fields that the reader has filled in. The others are the page's to choose.
const edited = new Set();
const isLoose = (name) => following.has(name) && (!edited.has(name) || isEmpty(fields.get(name)));
const isEmpty = (field) => field.value === "" && !field.validity.badInput;
const givenSymbols = () => freeSymbols.filter((name) => !isLoose(name));
const typedSizes = () => new Map(givenSymbols().map((name) => [name, BigInt(fields.get(name).valueAsNumber)]));

// The sizes in the fields. Null if there are no figures for them, and then the fields to blame say why.
function chosenSizes() {
  const unreadable = givenSymbols().find((name) => !fields.get(name).validity.valid);
  if (unreadable) return blame([unreadable], "No figures yet: give a whole number.");
  const typed = typedSizes();
  const chosen = withGuessesMended(typed);
  for (const name of freeSymbols.filter(isLoose)) showFollower(name, chosen.get(name));
  const broken = brokenAt(chosen);
  if (broken) return refuse(typed, broken);
  blame([]);
  const sizes = completed(chosen);
  for (const [name, field] of fields) if (field.readOnly) field.value = sizes.get(name);
  return sizes;
}

// A field that is being emptied must not fill up under the cursor.
function showFollower(name, size) {
  const field = fields.get(name);
  field.placeholder = size;
  if (!edited.has(name)) field.value = size;
}

function refuse(typed, broken) {
  const blameRank = (name) => edited.has(name) + (fields.get(name) === document.activeElement);
  const order = [...typed.keys()].sort((a, b) => blameRank(a) - blameRank(b));
  const changes = suggestedChanges(typed, order);
  const reason = `No figures: ${broken.reason}.`;
  if (!changes.length) return blame([order.findLast((name) => broken.names.has(name)) ?? order.at(-1)], reason);
  function click() {
    for (const [name, size] of changes) {
      fields.get(name).value = size;
      edited.add(name);
    }
    fields.get(changes[0][0]).focus();
    byId("sizes").dispatchEvent(new Event("input"));
  }
  const text = changes.length > 1 ? changes.map(([name, size]) => `${name}=${size}`).join(", ") : changes[0][1];
  return blame(changes.map(([name]) => name), `${reason} `, button("", { click }, `Try ${text}.`));
}

function blame(names, ...message) {
  for (const [each, field] of fields) field.setAttribute("aria-invalid", names.includes(each));
  fields.get(names.at(-1))?.parentElement.after(byId("broken"));
  byId("broken").replaceChildren(...message);
  byId("broken").hidden = !message.length;
  if (message.length) byId("size-bar").open = true;
  return null;
}

function readSizesFromUrl() {
  const saved = new URLSearchParams(location.hash.slice(1));
  edited.clear();
  for (const name of freeSymbols) {
    fields.get(name).value = saved.get(name) ?? fields.get(name).defaultValue;
    if (saved.has(name)) edited.add(name);
  }
}

function noteSizes() {
  const shown = (name) => fields.get(name).value || fields.get(name).placeholder;
  const pairs = freeSymbols.map((name) => [name, shown(name)]);
  byId("size-summary").textContent = `Sizes: ${pairs.map(([name, size]) => `${name}${guesses.has(name) ? "≈" : "="}${size}`).join(", ")}`;
  const isKept = ([name, size]) => (following.has(name) ? !isLoose(name) : size !== fields.get(name).defaultValue);
  const changed = String(new URLSearchParams(pairs.filter(isKept)));
  // A notebook's frame has no address of its own.
  if (location.protocol !== "about:" && changed !== location.hash.slice(1)) history.replaceState(history.state, "", `#${changed}`);
}

function sizeLabel([name, field]) {
  const remark = guesses.has(name) ? "a guess: data decides it" : following.has(name) && "follows the others unless typed";
  const text = html("span", {}, name, remark ? html("small", {}, remark) : "");
  return html("label", guesses.has(name) ? { class: "guess" } : {}, text, field);
}

function showSizeFields(onChange) {
  const bar = byId("size-bar");
  byId("sizes").append(...[...fields].map(sizeLabel));
  for (const [name, field] of fields) {
    field.addEventListener("input", () => edited.add(name));
    field.addEventListener("blur", () => {
      if (!isLoose(name) || !edited.delete(name)) return;
      field.value = field.placeholder;
    });
  }
  byId("sizes").addEventListener("input", onChange);
  byId("sizes").addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", () => { readSizesFromUrl(); onChange(); });
  bar.hidden = !fields.size;
  bar.open = fields.size <= innerWidth / 160;
  // Whatever gets the focus is scrolled clear of the bar.
  new ResizeObserver(() => document.body.style.setProperty("--bar", `${bar.offsetHeight + 12}px`)).observe(bar);
  readSizesFromUrl();
}
