// Makes the calls that test_js.py lists, and reports what each gave.
import { load, requestDevice } from "./app.js";

async function read(device, buffer) {
  const mapped = device.createBuffer({ size: buffer.size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(buffer, 0, mapped, 0, buffer.size);
  device.queue.submit([encoder.finish()]);
  await mapped.mapAsync(GPUMapMode.READ);
  return new Uint8Array(mapped.getMappedRange());
}

/** With no room to spare, and no way to be copied to. */
function buffered(device, array) {
  const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC;
  const buffer = device.createBuffer({ size: Math.ceil(array.byteLength / 4) * 4, usage, mappedAtCreation: true });
  new Uint8Array(buffer.getMappedRange()).set(new Uint8Array(array.buffer));
  buffer.unmap();
  return buffer;
}

async function outcome(device, kernels, { kernel, args, asBuffers, turns }) {
  const given = {};
  for (const [name, value] of Object.entries(args)) {
    const array = value.bytes && new globalThis[value.type](Uint8Array.from(value.bytes).buffer);
    given[name] = value.sameAs ? given[value.sameAs] : !array ? value : asBuffers ? buffered(device, array) : array;
  }
  let results;
  if (turns) {
    const [bound, encoder] = [kernels[kernel].bind(given), device.createCommandEncoder()];
    for (let turn = 1; turn < turns; turn++) bound(encoder);
    device.queue.submit([encoder.finish()]);
    results = bound();
  } else {
    results = await kernels[kernel](given);
  }
  const bytesOf = async (one) => [...(one instanceof GPUBuffer ? await read(device, one) : new Uint8Array(one.buffer))];
  const listed = Array.isArray(results) ? results : [results];
  return { types: listed.map((one) => one.constructor.name), bytes: await Promise.all(listed.map(bytesOf)) };
}

export default async function () {
  const device = await requestDevice();
  const [kernels, outcomes] = [load(device), {}];
  for (const [label, call] of Object.entries(await (await fetch("calls.json")).json())) {
    outcomes[label] = await outcome(device, kernels, call).catch((error) => ({ error: String(error) }));
  }
  const turned = await kernels.transpose({ a: buffered(device, Float32Array.of(1, 2, 3, 4, 5, 6)), cols: 3 });
  const back = await kernels.add_one({ x: await kernels.transpose({ a: turned }) });
  outcomes.chained = [...new Float32Array((await read(device, back)).buffer, 0, 6)];
  return outcomes;
}
