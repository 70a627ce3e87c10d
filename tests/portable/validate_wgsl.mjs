// Reads a JSON list of WGSL modules, and prints a JSON list of what Dawn finds wrong with each.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const location = createRequire(resolve(process.argv[2], "index.js")).resolve("webgpu");
const { create } = await import(pathToFileURL(location));
const gpu = create(["backend=null"]);
const adapter = await gpu.requestAdapter();
const device = await adapter.requestDevice({ requiredFeatures: ["shader-f16"] });

const findings = [];
for (const code of JSON.parse(readFileSync(0, "utf8"))) {
  device.pushErrorScope("validation");
  const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
  await device.popErrorScope();
  findings.push(messages.filter((m) => m.type === "error").map((m) => `${m.lineNum}: ${m.message}`));
}
process.stdout.write(`\n${JSON.stringify(findings)}`, () => process.exit(0));
