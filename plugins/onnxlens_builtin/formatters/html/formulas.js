// Turns a report's formula into a function of the sizes. It computes in BigInt, so it is exact, and it
// parses the text itself, so nothing from a model is ever run.
function compileFormula(text) {
  const tokens = String(text).match(/\d+|\w+|\*\*|\/\/|\S/g);
  let at = 0;
  const accept = (token) => tokens[at] === token && ++at;
  const floorDiv = (a, b) => a / b - (a % b !== 0n && a < 0n !== b < 0n ? 1n : 0n);
  const operators = {
    "+": (a, b) => a + b,
    "-": (a, b) => a - b,
    "*": (a, b) => a * b,
    "//": floorDiv,
    "%": (a, b) => a - b * floorDiv(a, b),
  };

  function chain(symbols, operand) {
    const first = operand();
    const rest = [];
    while (symbols.includes(tokens[at])) rest.push([operators[tokens[at++]], operand()]);
    return (sizes) => rest.reduce((value, [apply, next]) => apply(value, next(sizes)), first(sizes));
  }
  const sum = () => chain(["+", "-"], () => chain(["*", "//", "%"], factor));

  function factor() {
    if (accept("-")) {
      const negated = factor();
      return (sizes) => -negated(sizes);
    }
    const base = atom();
    const exponent = accept("**") && factor();
    return exponent ? (sizes) => base(sizes) ** exponent(sizes) : base;
  }

  function atom() {
    if (tokens[at] === "(") return list()[0];
    const token = tokens[at++];
    if (/^\d/.test(token)) {
      const number = BigInt(token);
      return () => number;
    }
    if (tokens[at] !== "(") return (sizes) => sizes.get(token);
    const items = list();
    const better = token === "max" ? (a, b) => (a > b ? a : b) : (a, b) => (a < b ? a : b);
    return (sizes) => items.map((item) => item(sizes)).reduce(better);
  }

  function list() {
    const items = [];
    while (accept("(") || accept(",")) items.push(sum());
    accept(")");
    return items;
  }

  return sum();
}
