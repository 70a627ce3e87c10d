const least = (first, ...rest) => rest.reduce((a, b) => (b < a ? b : a), first);
const greatest = (first, ...rest) => rest.reduce((a, b) => (b > a ? b : a), first);
const magnitude = (a) => (isWhole(a) ? greatest(a, -a) : Math.abs(a));
const promoting = (operation) => (...operands) =>
  operation(...(operands.every(isWhole) ? operands : operands.map(Number)));
const ofFloats = (operation) => (...operands) => operation(...operands.map(Number));
const wrapping = (operation) => (...operands) => BigInt.asIntN(64, operation(...operands));
const pow = ofFloats((a, b) => (a === 1 || (a === -1 && Math.abs(b) === Infinity) ? 1 : a ** b));
const totalCount = (count) => (count >= 0n && count < 64n ? count : 64n);

function shiftCount(count) {
  if (totalCount(count) === 64n) throw new RangeError();
  return count;
}

function power(base, exponent) {
  if (!isWhole(base) || !isWhole(exponent)) return pow(base, exponent);
  if (exponent < 0n) throw new RangeError();
  return base ** (magnitude(base) > 1n ? shiftCount(exponent) : exponent && 2n - (exponent % 2n));
}

const OPERATIONS = {
  "+": promoting((a, b) => a + b),
  "-": promoting((a, b) => (b === undefined ? -a : a - b)),
  "*": promoting((a, b) => a * b),
  "/": promoting((a, b) => a / b),
  "%": (a, b) => a % b,
  "**": power,
  "<<": (a, b) => a << shiftCount(b),
  ">>": (a, b) => a >> shiftCount(b),
  "&": (a, b) => a & b,
  "|": (a, b) => a | b,
  "^": (a, b) => a ^ b,
  "~": (a) => ~a,
  "!": (a) => !isTrue(a),
  "==": (a, b) => a == b,
  "!=": (a, b) => a != b,
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  ceil_div: promoting((a, b) => (isWhole(a) ? a / b + BigInt((a % b) * b > 0n) : Math.ceil(a / b))),
  min: least,
  max: greatest,
  abs: magnitude,
  pow,
  fabs: ofFloats(Math.abs),
  fmod: ofFloats((a, b) => a % b),
  total_divide: wrapping((a, b) => b && a / b),
  total_remainder: wrapping((a, b) => b && a % b),
  total_left: wrapping((a, b) => a << totalCount(b)),
  total_right: wrapping((a, b) => a >> totalCount(b)),
  wrapping_add: wrapping((a, b) => a + b),
  wrapping_subtract: wrapping((a, b) => a - b),
  wrapping_multiply: wrapping((a, b) => a * b),
  wrapping_abs: wrapping(magnitude),
  saturate: (a, low, high) => (a !== a ? 0n : least(greatest(isWhole(a) || !Number.isFinite(a) ? a : BigInt(Math.trunc(a)), low), high)),
};

/** A tree is a name, or an array: `int` or `float` and its digits, or an operator and its operands. */
function valueOf(tree, values) {
  if (typeof tree === "string") {
    if (!values.has(tree)) throw new RangeError();
    return values.get(tree);
  }
  const [op, ...operands] = tree;
  const holds = (operand) => isTrue(valueOf(operand, values));
  if (op === "int") return BigInt(operands[0]);
  if (op === "float") return Number(operands[0]);
  if (op === "?:") return valueOf(operands[holds(operands[0]) ? 1 : 2], values);
  if (op === "&&") return BigInt(operands.every(holds));
  if (op === "||") return BigInt(operands.some(holds));
  const operation = OPERATIONS[op] ?? (op in TABLES.dtypes ? (a) => convert(op, a) : ofFloats(Math[op]));
  const result = operation(...operands.map((operand) => valueOf(operand, values)));
  if (isWhole(result) && BigInt.asIntN(64, result) !== result) throw new RangeError();
  return typeof result === "boolean" ? BigInt(result) : result;
}

function evaluateOr(otherwise, place, values) {
  try {
    return valueOf(TABLES.expressions[place].tree, values);
  } catch (error) {
    if (error instanceof RangeError) return otherwise;
    throw error;
  }
}

function givenTo(place, values) {
  const listed = TABLES.expressions[place].names.map((name) => `${name}=${values.get(name)}`).join(", ");
  return listed && ` (${listed})`;
}

function evaluate(place, values) {
  const value = evaluateOr(null, place, values);
  if (value !== null) return value;
  const { text } = TABLES.expressions[place];
  throw new ArgumentError(`${text} divides by zero or does not fit in 64 bits${givenTo(place, values)}`);
}

const countOf = (place, values) => Math.max(0, Math.trunc(Number(evaluate(place, values))));

/** The value that first makes a growing expression reach `length`, unless the next does as well. */
function solve(place, name, length, known) {
  if (TABLES.expressions[place].tree === name) return length;
  const values = new Map(known);
  const at = (value) => evaluateOr(value ? Infinity : -Infinity, place, values.set(name, value));
  let [low, high] = [0n, 1n];
  while (at(high) < length && high < 2n ** 62n) high *= 2n;
  while (low < high) {
    const middle = (low + high) / 2n;
    if (at(middle) >= length) high = middle;
    else low = middle + 1n;
  }
  return at(low + 1n) <= length ? null : low;
}
