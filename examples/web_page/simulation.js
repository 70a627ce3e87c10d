import { load } from "./generated/reaction.js";

const STEPS_PER_FRAME = 16;

export function simulation(device, width, height, seed) {
  const kernels = load(device);
  const [u, v] = kernels.sow.bind({ seed, width, height })();
  const forth = kernels.react.bind({ u, v });
  const [nextU, nextV] = forth.outputs;
  const back = kernels.react.bind({ u: nextU, v: nextV, next_u: u, next_v: v });
  const paint = kernels.paint.bind({ v });
  return {
    /** Records one frame's steps, and gives the buffer of its pixels. */
    advance(encoder) {
      for (let step = 0; step < STEPS_PER_FRAME; step += 2) {
        forth(encoder);
        back(encoder);
      }
      return paint(encoder);
    },
    stir: (x, y) => kernels.stir({ at_x: x, at_y: y, v }),
  };
}
