/** The ids of the hardware that the kernels were tuned on. */
export const HARDWARE = Object.freeze(TABLES.hardware.map((one) => one.id));

/** A device with the features that the kernels use and the adapter has, and with its greatest limits for them. */
export async function requestDevice(adapter) {
  adapter ??= await globalThis.navigator?.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Unavailable("there is no WebGPU adapter here; a page needs HTTPS or localhost for one");
  const variants = TABLES.kernels.flatMap((kernel) => kernel.cases.flatMap((one) => one.variants));
  const limits = ["maxBufferSize", "maxStorageBufferBindingSize", "maxComputeWorkgroupsPerDimension", ...Object.keys(variants[0].limits)];
  return adapter.requestDevice({
    requiredFeatures: distinct(variants.flatMap((one) => one.features)).filter((name) => adapter.features.has(name)),
    requiredLimits: Object.fromEntries(limits.map((name) => [name, adapter.limits[name]])),
  });
}

const oneOrAll = (results) => (results.length === 1 ? results[0] : results);

async function run(pipelines, call, selection) {
  const { device } = pipelines;
  // A new output is of the same class as an input of its dtype, if there is one.
  const arrayTypeOf = (dtype) => {
    const alike = call.arrays.find((one) => one.dtype === dtype && one.value);
    return globalThis[alike ? kindOf(alike.value) : TABLES.dtypes[dtype].array];
  };
  const scopes = ["validation", "out-of-memory", "internal"];
  let launches, readers, errors;
  for (const scope of scopes) device.pushErrorScope(scope);
  try {
    try {
      launches = new Launches(pipelines, call, selection);
      readers = launches.submit(arrayTypeOf);
    } finally {
      errors = Promise.all(scopes.map(() => device.popErrorScope()));
    }
    const error = (await errors).find(Boolean);
    if (error) throw new DeviceError(error.message);
    return oneOrAll(await Promise.all(readers.map((read) => read())));
  } finally {
    launches?.destroy();
  }
}

function bind(pipelines, call, selection) {
  const onHost = call.arrays.find((one) => one.isOutput && one.value && !isBuffer(one.value));
  if (onHost) throw new ArgumentError(`a bound call writes only GPUBuffers, and '${onHost.name}' is a ${kindOf(onHost.value)}`);
  const launches = new Launches(pipelines, { ...call, staysOnDevice: true }, selection);
  const outputs = oneOrAll(launches.results.map((one) => one.value));
  const bound = (encoder) => {
    const own = encoder ?? pipelines.device.createCommandEncoder();
    launches.record(own);
    if (!encoder) pipelines.device.queue.submit([own.finish()]);
    return outputs;
  };
  return Object.assign(bound, { outputs, destroy: () => launches.destroy() });
}

/** The kernels by name. Nothing is compiled before a call needs it. */
export function load(device, { hardware } = {}) {
  if (!device?.queue) throw new ArgumentError("load takes a GPUDevice, such as `await requestDevice()`");
  const [pipelines, tuning] = [new Pipelines(device), tuningFor(device, hardware)];
  const made = (kernel) => {
    const named = (error) => {
      if (error instanceof KbuildError) error.message = `${kernel.name}: ${error.message}`;
      throw error;
    };
    const doing = (action) => (args = {}) => {
      try {
        const call = examine(kernel, args);
        return action(pipelines, call, select(device, call, tuning));
      } catch (error) {
        named(error);
      }
    };
    return Object.assign(async (args) => doing(run)(args).catch(named), {
      bind: doing(bind),
      select: doing((_, __, { variant, match }) => ({ entrypointName: variant.name, match })),
    });
  };
  return Object.freeze(Object.fromEntries(TABLES.kernels.map((kernel) => [kernel.name, made(kernel)])));
}
