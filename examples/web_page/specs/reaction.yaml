# The Gray-Scott model: v feeds on u, and both spread. The edges wrap around.
kernels:
  - name: react
    args:
      u: in f32[height, width]
      v: in f32[height, width]
      next_u: out f32[height, width]
      next_v: out f32[height, width]
    compute: |
      left[x] = (x + width - 1) % width for x < width;
      right[x] = (x + 1) % width for x < width;
      up[y] = (y + height - 1) % height for y < height;
      down[y] = (y + 1) % height for y < height;
      around_u[y, x] = u[y, left[x]] + u[y, right[x]] + u[up[y], x] + u[down[y], x];
      around_v[y, x] = v[y, left[x]] + v[y, right[x]] + v[up[y], x] + v[down[y], x];
      eaten[y, x] = u[y, x] * v[y, x] * v[y, x];
      // The rates vary over the picture, and so does the pattern.
      feed[y] = 0.022 + 0.036 * y / height for y < height;
      kill[y, x] = 0.051 + 0.007 * y / height + 0.008 * x / width for y < height, x < width;
      next_u[y, x] = u[y, x] + 0.2 * (around_u[y, x] - 4 * u[y, x]) - eaten[y, x] + feed[y] * (1 - u[y, x]);
      next_v[y, x] = v[y, x] + 0.1 * (around_v[y, x] - 4 * v[y, x]) + eaten[y, x] - (feed[y] + kill[y, x]) * v[y, x];
    domain: {u: [0, 1], v: [0, 1]}

  - name: sow
    args:
      seed: u32
      u: out f32[height, width]
      v: out f32[height, width]
    compute: |
      v[y, x] = random(seed, y / 6 * width + x / 6) < 0.04 ? 0.5 : 0;
      u[y, x] = 1 - v[y, x];

  - name: stir
    args:
      at_x: f32
      at_y: f32
      v: inout f32[height, width]
    compute: v[y, x] = 0.5 if pow(x - at_x, 2) + pow(y - at_y, 2) < 30;

  - name: paint
    args:
      v: in f32[height, width]
      pixels: out u8[height, width, 4]
    compute: |
      pixels[y, x, c] = c == 3 ? 255 : 255 * clamp(0.06 * c + v[y, x] * (3.4 - 1.1 * c), 0, 1);
    domain: {v: [0, 1]}
