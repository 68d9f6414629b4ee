
// From the sizes that were typed to a whole set at which the model runs.
const NEARBY = 256n;
const OTHER_GUESSES = [256n, 128n, 64n, 32n, 16n, 8n, 4n, 2n, 1n, 0n];
const guesses = new Set(cost.symbols.filter(({ origin }) => origin === "data").map(({ name }) => name));
const following = new Map(graph.following_sizes.map(([name, index]) => [name, formulas[index]]));
const references = new Map(Object.entries(cost.reference_sizes).map(([name, size]) => [name, BigInt(size)]));

// A size that was not typed follows the others if it can, and is otherwise the reference size.
function followed(typed) {
  const sizes = new Map([...references, ...typed]);
  for (const [name, formula] of following) {
    try {
      if (!typed.has(name)) sizes.set(name, formula(sizes));
    } catch {
      // It divides by zero, which the conditions report.
    }
  }
  return sizes;
}

// The page's own guess is no reason to refuse the reader's sizes, so others are tried.
function withGuessesMended(typed) {
  let sizes = followed(typed);
  let given = typed;
  for (let broken = allBrokenAt(sizes); broken.length; broken = allBrokenAt(sizes)) {
    const loose = [...broken[0].names].filter((name) => guesses.has(name) && !typed.has(name));
    const changes = loose.flatMap((name) => OTHER_GUESSES.map((size) => new Map(given).set(name, size)));
    const better = changes.find((change) => allBrokenAt(followed(change)).length < broken.length);
    if (!better) break;
    given = better;
    sizes = followed(given);
  }
  return sizes;
}

// The changes to typed sizes after which the model runs. Empty if none were found. The last in `order` yields first.
function suggestedChanges(typed, order) {
  const runs = (sizes) => !brokenAt(followed(sizes));
  // From the reference sizes, each in turn comes as close to what was typed as those before it allow.
  const placed = new Map(references.size ? [] : typed);
  for (let pass = 0; pass < 2; pass++) {
    for (const name of order) {
      const holds = (size) => runs(new Map(placed).set(name, size));
      const wanted = typed.get(name);
      const size = holds(wanted) ? wanted : nearestThatHolds(holds, wanted, followed(placed).get(name));
      if (size !== null) placed.set(name, size);
    }
  }
  const isWhole = placed.size === typed.size && runs(placed);
  return isWhole ? [...typed.keys()].map((name) => [name, placed.get(name)]).filter(([name, size]) => size !== typed.get(name)) : [];
}

// Close by, as for a multiple; or else the last that holds on the way from a good size, as for a limit.
function nearestThatHolds(holdsAt, wanted, start) {
  const holds = (size) => size > 0n && holdsAt(size);
  for (let step = 1n; step <= NEARBY; step++) {
    const found = [wanted + step, wanted - step].find(holds);
    if (found) return rounded(holds, found);
  }
  let [good, bad] = [start, wanted];
  if (!holds(good)) return null;
  for (let middle = (good + bad) / 2n; middle !== good && middle !== bad; middle = (good + bad) / 2n) {
    if (holds(middle)) good = middle;
    else bad = middle;
  }
  return rounded(holds, good);
}

// Strides let runs of sizes through, such as 729 to 736 and then 761 to 768. People expect the multiple of 32.
function rounded(holds, size) {
  function firstAfter(start, test) {
    for (let each = start + 1n; each <= start + NEARBY; each++) if (test(each)) return each;
    return null;
  }
  const fails = (each) => !holds(each);
  const end = firstAfter(size, fails);
  const next = end && firstAfter(end, holds);
  const nextEnd = next && firstAfter(next, fails);
  if (!nextEnd) return size;
  const period = nextEnd - end;
  const multiple = end - 1n - ((end - 1n) % period);
  return multiple >= end - (nextEnd - next) && holds(multiple) ? multiple : size;
}
