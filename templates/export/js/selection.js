// Variants mostly refuse a call for the same few reasons.
const SHOWN_REFUSALS = 3;
// As in the core, whose selection.c and plans.c give the reasons.
const [DISTANCE_STEPS, MANY_ROWS, EXTRA_ROWS_WEIGHT, MAX_LOOP_TURNS] = [1e6, 256, 0.25, 1e6];

function lack(device, variant) {
  const feature = variant.features.find((name) => !device.features.has(name));
  if (feature) return `the device lacks ${feature}`;
  const [limit, needed] = Object.entries(variant.limits).find(([name, most]) => most > device.limits[name]) ?? [];
  return limit && `it needs a ${limit} of ${needed}, and the device has ${device.limits[limit]}`;
}

function logSize(size, countsRows) {
  if (countsRows && size > MANY_ROWS) return Math.log(MANY_ROWS) + EXTRA_ROWS_WEIGHT * Math.log(size / MANY_ROWS);
  return Math.log(Math.max(1, size));
}

/** The variants, best first, each with whether it passed its check on that hardware. */
function ordered({ kernel, chosen, values }, hardware) {
  const { workloads, untimed, passed } = chosen.rankings[hardware];
  const farness = ({ sizes }) => {
    const apart = kernel.sizes.map((name, place) => {
      const countsRows = kernel.rowCounts.includes(name);
      return logSize(sizes[place], countsRows) - logSize(Number(values.get(name)), countsRows);
    });
    return Math.floor(apart.reduce((sum, one) => sum + one * one, 0) * DISTANCE_STEPS);
  };
  const cost = (place) => Number(evaluateOr(Infinity, chosen.variants[place].cost, values));
  const byCost = (places) => places.sort((a, b) => cost(a) - cost(b) || 0);
  const timed = [...workloads].sort((a, b) => farness(a) - farness(b)).flatMap(({ order }) => order);
  const checked = distinct([...timed, ...byCost(untimed.slice(0, passed))]);
  return [...checked, ...byCost(untimed.slice(passed))].map((place) => [chosen.variants[place], checked.includes(place)]);
}

/** Runs the host's part of a plan. It touches no device, so an error here comes before any launch. */
function resolve(variant, given, limits) {
  const values = new Map(given);
  const schedule = { scratch: new Map(), fills: [], dispatches: [] };
  const scalars = variant.params.filter((one) => one.kind === "scalar");
  const holds = (step) => isTrue(evaluate(step.condition, values));
  const bytesOf = (step) => countOf(step.count, values) * TABLES.dtypes[step.dtype].bytes;
  let turns = 0;
  const run = (steps) => steps.forEach((step) => STEPS[step.op](step));
  const STEPS = {
    let: (step) => values.set(step.name, evaluate(step.value, values)),
    scratch: (step) => schedule.scratch.set(step.array, bytesOf(step)),
    fill: (step) => schedule.fills.push({ array: step.array, pattern: step.pattern, bytes: bytesOf(step) }),
    if: (step) => run(holds(step) ? step.then : step.otherwise),
    require(step) {
      if (!holds(step)) throw new ArgumentError(step.message + givenTo(step.condition, values));
    },
    while(step) {
      for (; holds(step); run(step.body)) {
        if (++turns > MAX_LOOP_TURNS) throw new ArgumentError(`a host loop runs over ${MAX_LOOP_TURNS} times`);
      }
    },
    launch(step) {
      const [grid, group] = [step.grid, step.group].map((axes) => axes.map((axis) => countOf(axis, values)));
      if ([...grid, ...group].includes(0)) return;
      const limit = limits.maxComputeWorkgroupsPerDimension;
      if (Math.max(...grid) > limit) throw new ArgumentError(`it needs ${Math.max(...grid)} groups along an axis; the device's limit is ${limit}`);
      schedule.dispatches.push({ entry: step.entry, grid, scalars: pack(scalars, values) });
    },
  };
  run(variant.steps);
  return schedule;
}

/** A binding holds whole elements of the shader's type, and at least one. */
function bindingBytes(variant, name, bytes) {
  const { alignment = 1 } = variant.params.find((one) => one.name === name) ?? {};
  return roundUp(bytes, Math.max(WORD_BYTES, alignment)) || TABLES.slackBytes;
}

function select(device, call, tuning) {
  const [refusals, lacks] = [[], []];
  const limit = Math.min(device.limits.maxStorageBufferBindingSize, device.limits.maxBufferSize);
  for (const [variant, isChecked] of ordered(call, tuning.place)) {
    const reason = lack(device, variant);
    if (reason) {
      lacks.push(reason);
      continue;
    }
    try {
      const schedule = resolve(variant, call.values, device.limits);
      for (const [name, bytes] of [...call.arrays.map((one) => [one.name, one.bytes]), ...schedule.scratch]) {
        if (bindingBytes(variant, name, bytes) > limit) throw new ArgumentError(`'${name}' takes ${bytes} bytes; the device's limit is ${limit}`);
      }
      return { variant, schedule, match: isChecked ? tuning.match : "untuned" };
    } catch (error) {
      if (!(error instanceof ArgumentError)) throw error;
      refusals.push(error.message);
    }
  }
  const listed = (reasons) => distinct(reasons).slice(0, SHOWN_REFUSALS).join("; ");
  if (refusals.length) throw new ArgumentError(listed(refusals));
  throw new Unavailable(`no variant can run here: ${listed(lacks) || "each failed its check somewhere"}`);
}

/** Whose timings count. A browser seldom tells a GPU's name, so the caller may say. */
function tuningFor(device, id) {
  const name = device.adapterInfo?.description;
  const place = TABLES.hardware.findIndex((one) => (id === undefined ? name && one.name === name : one.id === id));
  if (place < 0 && id !== undefined) {
    throw new ArgumentError(`nothing was tuned on '${id}', but on: ${HARDWARE.join(", ") || "no hardware"}`);
  }
  return { place: place < 0 ? TABLES.hardware.length : place, match: id === undefined ? "fingerprint" : "exact" };
}
