// An integer is a BigInt and a float is a Number, so the two stay apart as they do in C.
const isWhole = (value) => typeof value === "bigint";
const isTrue = (value) => value != 0;
const roundUp = (size, multiple) => Math.ceil(size / multiple) * multiple;

/** The bits of a float narrower than f32, rounded to nearest with ties to even. */
function encode({ mantissaBits, minExponent, overflow, signBit }, value) {
  const sign = value < 0 || Object.is(value, -0) ? signBit : 0;
  const size = Math.abs(value);
  if (!Number.isFinite(size)) return sign | overflow | (Number.isNaN(size) << (mantissaBits - 1));
  let exponent = minExponent;
  while (size >= 2 ** (exponent + 1)) exponent += 1;
  const scaled = size / 2 ** (exponent - mantissaBits);
  const nearest = Math.round(scaled);
  const significand = nearest - scaled === 0.5 ? nearest - (nearest % 2) : nearest;
  return sign | Math.min((exponent - minExponent) * 2 ** mantissaBits + significand, overflow);
}

function decode({ mantissaBits, minExponent, overflow, signBit, hasInfinity }, bits) {
  const magnitude = bits % signBit;
  const above = Math.max((magnitude >> mantissaBits) - 1, 0);
  let value = (magnitude - (above << mantissaBits)) * 2 ** (minExponent + above - mantissaBits);
  if (magnitude >= overflow) value = hasInfinity && magnitude === overflow ? Infinity : NaN;
  return bits & signBit ? -value : value;
}

/** What a C cast to the dtype gives. */
function convert(name, value) {
  const { kind, bytes, format } = TABLES.dtypes[name];
  if (kind === "bool") return BigInt(isTrue(value));
  if (format) return decode(format, encode(format, Number(value)));
  if (kind === "float") return bytes === 4 ? Math.fround(Number(value)) : Number(value);
  const whole = isWhole(value) ? value : BigInt(Math.trunc(value));
  return kind === "signed" ? BigInt.asIntN(8 * bytes, whole) : BigInt.asUintN(8 * bytes, whole);
}

const fits = (name, value) => TABLES.dtypes[name].kind === "float" || convert(name, value) == value;

/** Lays scalars out as C does. Browsers have no wider ones than these. */
function pack(params, values) {
  const view = new DataView(new ArrayBuffer(roundUp(4 * params.length, TABLES.uniformPaddingBytes)));
  let offset = 0;
  for (const { name, dtype } of params) {
    // A scalar that the host first sets after this launch is not read by it.
    const value = values.get(name) ?? 0n;
    if (!fits(dtype, value)) throw new ArgumentError(`'${name}' is ${value}, which overflows the kernel's ${dtype}`);
    const { kind, bytes, format } = TABLES.dtypes[dtype];
    offset = roundUp(offset, bytes);
    if (format) view.setUint16(offset, encode(format, Number(value)), true);
    else if (kind === "float") view.setFloat32(offset, Number(value), true);
    else view.setUint32(offset, Number(value), true);
    offset += bytes;
  }
  return new Uint8Array(view.buffer);
}
