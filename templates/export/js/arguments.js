// The dtype and shape of each buffer that a kernel allocated, so that the next call need not be told them.
const LAYOUTS = new WeakMap();

// A typed array's own dtype, and then those whose bits it may hold.
const HELD = {
  Float16Array: ["f16"],
  Float32Array: ["f32"],
  Float64Array: ["f64"],
  Int8Array: ["i8"],
  Uint8Array: ["u8", "bool", "f8e4m3", "f8e5m2"],
  Uint8ClampedArray: ["u8"],
  Int16Array: ["i16"],
  Uint16Array: ["u16", "f16", "bf16"],
  Int32Array: ["i32"],
  Uint32Array: ["u32"],
  BigInt64Array: ["i64"],
  BigUint64Array: ["u64"],
};
const kindOf = (value) => value?.[Symbol.toStringTag];
const isBuffer = (value) => kindOf(value) === "GPUBuffer";
const distinct = (values) => [...new Set(values)];

function checkArray(name, value) {
  if (isBuffer(value)) {
    if (!(value.usage & USAGE.storage)) throw new ArgumentError(`'${name}' was not created with STORAGE usage`);
  } else if (!HELD[kindOf(value)]) {
    throw new ArgumentError(`'${name}' takes a typed array or a GPUBuffer, not ${value.constructor?.name}`);
  }
}

function readNumber(name, dtype, value) {
  if (!["number", "bigint", "boolean"].includes(typeof value)) {
    throw new ArgumentError(`'${name}' takes a number, not ${typeof value}`);
  }
  if (TABLES.dtypes[dtype].kind === "float") return convert(dtype, Number(value));
  if (typeof value === "number" && !Number.isInteger(value)) {
    throw new ArgumentError(`'${name}' takes a whole number, not ${value}`);
  }
  if (!fits(dtype, BigInt(value))) throw new ArgumentError(`'${name}' is ${value}, which overflows ${dtype}`);
  return BigInt(value);
}

/** The cases that take the arrays. They all bind the dtype names alike. */
function withDtypes(kernel, given, arrays) {
  let { cases } = kernel;
  const demand = (name, dtypeIn, held, shown) => {
    const kept = cases.filter((one) => held.includes(dtypeIn(one)));
    if (!kept.length) throw new ArgumentError(`'${name}' ${shown}, and must be ${distinct(cases.map(dtypeIn)).join(" or ")}`);
    cases = kept;
  };
  const typeNames = Object.keys(cases[0].types);
  for (const name of typeNames.filter((one) => given.has(one))) {
    demand(name, (one) => one.types[name], [given.get(name)], `is ${given.get(name)}`);
  }
  for (const { name } of arrays) {
    const [value, dtypeIn] = [given.get(name), (one) => one.dtypes[name]];
    const layout = LAYOUTS.get(value);
    if (layout) demand(name, dtypeIn, [layout.dtype], `has the dtype ${layout.dtype}`);
    else if (!isBuffer(value)) demand(name, dtypeIn, HELD[kindOf(value)], `is a ${kindOf(value)}`);
  }
  for (const name of typeNames) {
    const offered = distinct(cases.map((one) => one.types[name]));
    if (offered.length > 1) throw new ArgumentError(`no array settles the dtype ${name}; pass ${name} as one of ${offered.join(", ")}`);
  }
  return cases;
}

/** Adds to `values` what the arrays' lengths determine. A caller's own buffer may be too long, so it comes last. */
function infer(arrays, given, dtypes, values) {
  const [exact, loose] = [[], []];
  for (const { name, shape, count } of arrays) {
    const value = given.get(name);
    const known = LAYOUTS.get(value)?.shape;
    if (known) exact.push([count, known.reduce((a, b) => a * b, 1)]);
    else if (isBuffer(value)) loose.push([count, Math.floor(value.size / TABLES.dtypes[dtypes[name]].bytes)]);
    else exact.push([count, value.length]);
    if (known?.length === shape.length) loose.unshift(...shape.map((axis, place) => [axis, known[place]]));
  }
  const settles = ([place, length]) => {
    const unknown = TABLES.expressions[place].names.filter((name) => !values.has(name));
    const value = unknown.length === 1 ? solve(place, unknown[0], BigInt(length), values) : null;
    return value !== null && values.set(unknown[0], value);
  };
  while (exact.some(settles) || loose.some(settles));
}

function withSpecialization(kernel, cases, values) {
  for (const name of kernel.specialize) {
    const valueIn = (one) => evaluate(one.specialize[name], values);
    const offered = distinct(cases.map(valueIn));
    if (!values.has(name) && offered.length > 1) throw new ArgumentError(`'${name}' is missing; pass one of ${offered.join(", ")}`);
    const wanted = values.get(name) ?? offered[0];
    cases = cases.filter((one) => valueIn(one) == wanted);
    if (!cases.length) throw new ArgumentError(`'${name}' is ${wanted}, and the kernel was built for ${offered.join(", ")}`);
    values.set(name, valueIn(cases[0]));
  }
  return cases[0];
}

function measure(array, dtype, value, values) {
  const shape = array.shape.map((axis) => Number(evaluate(axis, values)));
  if (shape.some((axis) => axis < 0)) throw new ArgumentError(`the shape of '${array.name}' would be [${shape.join(", ")}]`);
  const count = shape.reduce((a, b) => a * b, 1);
  const bytes = count * TABLES.dtypes[dtype].bytes;
  const held = isBuffer(value) ? LAYOUTS.get(value)?.shape.reduce((a, b) => a * b, 1) : value?.length;
  if (held !== undefined && held !== count) {
    throw new ArgumentError(`'${array.name}' has ${held} elements, but ${array.spelled}${givenTo(array.count, values)} has ${count}`);
  }
  if (isBuffer(value) && value.size < roundUp(bytes, WORD_BYTES)) {
    throw new ArgumentError(`'${array.name}' holds ${value.size} bytes, and needs ${roundUp(bytes, WORD_BYTES)}`);
  }
  return { ...array, dtype, shape, bytes, value };
}

function checkOverlap(kernel, arrays) {
  const given = arrays.filter(({ value, bytes }) => value && bytes);
  const start = ({ value }) => value.byteOffset ?? 0;
  for (const written of given.filter((one) => one.isOutput)) {
    for (const other of given.filter((one) => one !== written)) {
      const isShared = (other.value.buffer ?? other.value) === (written.value.buffer ?? written.value);
      const overlaps = isShared && start(other) < start(written) + written.bytes && start(written) < start(other) + other.bytes;
      const isSame = start(other) === start(written) && other.bytes === written.bytes;
      if (overlaps && !(kernel.inPlace && isSame && !other.isOutput)) {
        throw new ArgumentError(`'${written.name}' is written, and overlaps '${other.name}'`);
      }
    }
  }
}

/** Checks a call, and works out its case, its values, and each array's dtype and shape. */
function examine(kernel, args) {
  if (typeof args !== "object" || args === null || Array.isArray(args) || kindOf(args)) {
    throw new ArgumentError("it takes one object, which has the arguments by name");
  }
  const given = new Map(Object.entries(args).filter(([, value]) => value !== undefined && value !== null));
  const known = [...kernel.arrays.map((one) => one.name), ...kernel.scalars, ...kernel.sizes, ...kernel.specialize, ...Object.keys(kernel.cases[0].types)];
  const stray = [...given.keys()].find((name) => !known.includes(name));
  if (stray !== undefined) throw new ArgumentError(`there is no argument '${stray}'; it takes ${known.join(", ")}`);
  const present = kernel.arrays.filter((one) => !one.isOptional || given.has(one.name));
  const missing = [...present.filter((one) => one.isInput).map((one) => one.name), ...kernel.scalars].find((name) => !given.has(name));
  if (missing) throw new ArgumentError(`'${missing}' is missing`);
  const passed = present.filter((one) => given.has(one.name));
  for (const { name } of passed) checkArray(name, given.get(name));

  const cases = withDtypes(kernel, given, passed);
  const { dtypes } = cases[0];
  const values = new Map();
  for (const name of [...kernel.sizes, ...kernel.specialize].filter((one) => given.has(one))) {
    const isFloat = !kernel.sizes.includes(name) && Number(given.get(name)) % 1 !== 0;
    values.set(name, readNumber(name, isFloat ? "f64" : "i64", given.get(name)));
  }
  infer(passed, given, dtypes, values);
  const chosen = withSpecialization(kernel, cases, values);
  infer(passed, given, dtypes, values);
  for (const name of kernel.sizes) {
    const has = (one) => TABLES.expressions[one.count].names.includes(name);
    if (!values.has(name) && kernel.arrays.some(has) && !present.some(has)) values.set(name, 0n);
  }
  const unknown = kernel.sizes.filter((name) => !values.has(name));
  if (unknown.length) throw new ArgumentError(`the arrays' lengths do not settle ${unknown.join(" and ")}; pass ${unknown.at(-1)}`);
  const negative = kernel.sizes.find((name) => values.get(name) < 0n);
  if (negative) throw new ArgumentError(`the size '${negative}' is negative`);
  for (const name of kernel.scalars) values.set(name, readNumber(name, dtypes[name], given.get(name)));
  for (const { name } of kernel.arrays.filter((one) => one.isOptional)) values.set(name, BigInt(given.has(name)));

  const arrays = present.map((one) => measure(one, dtypes[one.name], given.get(one.name), values));
  // Arrays here are contiguous, even for source that takes strides.
  for (const { name, strides } of kernel.arrays) {
    const shape = arrays.find((one) => one.name === name)?.shape ?? [];
    strides.forEach((stride, axis) => values.set(stride, BigInt(shape.slice(axis + 1).reduce((a, b) => a * b, 1))));
  }
  checkOverlap(kernel, arrays);
  return { kernel, chosen, values, arrays };
}
