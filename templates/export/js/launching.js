const WORD_BYTES = 4;
// WebGPU's flags. Some runtimes do not make its constants global.
const USAGE = { mapRead: 1, copySource: 4, copyTarget: 8, uniform: 64, storage: 128 };
const COMPUTE_STAGE = 4;
const MAP_READ = 1;
const BINDING_TYPES = { read: "read-only-storage", write: "storage", scalar: "uniform" };

/** A device's shader modules and pipelines. Each is made when a call first needs it. */
class Pipelines {
  #modules = new Map();

  constructor(device) {
    this.device = device;
  }

  get(shader, entry, params) {
    const { device } = this;
    if (!this.#modules.has(shader)) this.#modules.set(shader, [device.createShaderModule({ label: entry, code: shader }), new Map()]);
    const [module, made] = this.#modules.get(shader);
    if (!made.has(entry)) {
      // An automatic layout would leave out the bindings that this entry point does not use.
      const kinds = params.map((one) => one.kind);
      const bound = [...kinds.filter((kind) => kind !== "scalar"), ...(kinds.includes("scalar") ? ["scalar"] : [])];
      const entries = bound.map((kind, binding) => ({ binding, visibility: COMPUTE_STAGE, buffer: { type: BINDING_TYPES[kind] } }));
      const layout = device.createPipelineLayout({ bindGroupLayouts: [device.createBindGroupLayout({ entries })] });
      made.set(entry, device.createComputePipeline({ label: entry, layout, compute: { module, entryPoint: entry } }));
    }
    return made.get(entry);
  }
}

/** One call's buffers and dispatches, ready to be recorded any number of times. */
class Launches {
  #dispatches = [];
  #owned = [];

  constructor(pipelines, call, { variant, schedule }) {
    this.pipelines = pipelines;
    this.device = pipelines.device;
    const sized = (name, bytes) => bindingBytes(variant, name, bytes);
    const staysOnDevice = call.staysOnDevice || call.arrays.some((one) => isBuffer(one.value));
    const written = call.arrays.filter((one) => one.isOutput).map((one) => one.value);
    const [bindings, copiesBack] = [new Map(), []];
    this.results = [];
    for (const array of call.arrays) {
      const { name, bytes, value, isOutput } = array;
      const size = sized(name, bytes);
      const isNew = !value && staysOnDevice;
      // A dispatch may not read and write one buffer through two bindings, and a buffer may end within a vector.
      const isDirect = isBuffer(value) && bytes && value.size >= size && (isOutput || !written.includes(value));
      const buffer = isDirect ? value : this.#create(size + TABLES.slackBytes * isNew, isBuffer(value) ? null : value, isNew);
      if (isNew) LAYOUTS.set(buffer, { dtype: array.dtype, shape: array.shape });
      if (isBuffer(value) && !isDirect) {
        this.#transfer(buffer, value, bytes);
        if (isOutput) copiesBack.push([value, buffer, bytes]);
      }
      if (isOutput) this.results.push({ ...array, buffer, value: isNew ? buffer : value });
      bindings.set(name, { buffer, size });
    }
    const arrays = variant.params.filter((one) => one.kind !== "scalar");
    for (const { name } of arrays.filter((one) => !bindings.has(one.name))) {
      // Scratch, or an optional array that was left out: WGSL has no null.
      const size = sized(name, schedule.scratch.get(name) ?? 0);
      bindings.set(name, { buffer: this.#create(size), size });
    }
    for (const { array, pattern, bytes } of schedule.fills.filter((one) => bindings.has(one.array))) {
      this.#transfer(bindings.get(array).buffer, this.#create(pattern.length, Uint8Array.from(pattern)), bytes);
    }
    for (const { entry, grid, scalars } of schedule.dispatches) {
      const pipeline = pipelines.get(TABLES.shaders[variant.shader], entry, variant.params);
      this.#dispatch(pipeline, arrays.map(({ name }) => bindings.get(name)), scalars, grid);
    }
    for (const copy of copiesBack) this.#transfer(...copy);
  }

  #create(size, data = null, isCallers = false, usage = USAGE.storage | USAGE.copySource | USAGE.copyTarget) {
    const buffer = this.device.createBuffer({ size, usage, mappedAtCreation: Boolean(data) });
    if (data) {
      new Uint8Array(buffer.getMappedRange()).set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
      buffer.unmap();
    }
    if (!isCallers) this.#owned.push(buffer);
    return buffer;
  }

  #dispatch(pipeline, resources, scalars, grid) {
    const uniforms = scalars.length ? [{ buffer: this.#create(scalars.length, scalars, false, USAGE.uniform) }] : [];
    const entries = [...resources, ...uniforms].map((resource, binding) => ({ binding, resource }));
    this.#dispatches.push([pipeline, this.device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }), grid]);
  }

  /** By a shader, which needs no COPY usage and spares the rest of a last word. `source` repeats if it is shorter. */
  #transfer(to, source, bytes) {
    if (!bytes) return;
    const { shader, params, threads, maxGroups } = TABLES.transfer;
    const size = roundUp(bytes, WORD_BYTES);
    const lastMask = pack(params.slice(-1), new Map([[params.at(-1).name, 0xffffffffn >> BigInt(8 * (size - bytes))]]));
    const resources = [{ buffer: source, size: Math.min(size, source.size) }, { buffer: to, size }];
    const groups = Math.min(Math.ceil(size / WORD_BYTES / threads), maxGroups);
    this.#dispatch(this.pipelines.get(shader, "transfer", params), resources, lastMask, [groups]);
  }

  record(encoder) {
    const pass = encoder.beginComputePass();
    for (const [pipeline, group, grid] of this.#dispatches) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(...grid);
    }
    pass.end();
  }

  /** Submits it all. Gives a function for each output, which waits for it if it is to be a typed array. */
  submit(arrayTypeOf) {
    const encoder = this.device.createCommandEncoder();
    this.record(encoder);
    const readers = this.results.map(({ dtype, bytes, buffer, value }) => {
      if (isBuffer(value)) return async () => value;
      const size = roundUp(bytes, WORD_BYTES);
      const mapped = this.#create(size, null, false, USAGE.mapRead | USAGE.copyTarget);
      encoder.copyBufferToBuffer(buffer, 0, mapped, 0, size);
      return async () => {
        const result = value ?? new (arrayTypeOf(dtype))(bytes / TABLES.dtypes[dtype].bytes);
        await mapped.mapAsync(MAP_READ).catch((error) => Promise.reject(new DeviceError(error.message)));
        new Uint8Array(result.buffer, result.byteOffset, bytes).set(new Uint8Array(mapped.getMappedRange(), 0, bytes));
        return result;
      };
    });
    this.device.queue.submit([encoder.finish()]);
    return readers;
  }

  destroy() {
    for (const buffer of this.#owned) buffer.destroy();
  }
}
