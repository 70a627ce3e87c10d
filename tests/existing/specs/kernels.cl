typedef struct { uint x, y, z; } Shape;

__kernel void filter(__global const void *x, __global const T *bias, __constant float *taps, __global T *y, int stride,
                     float scale, const Shape shape, float gain) {
  const uint r = get_group_id(1), c = get_global_id(0);
  if (c >= shape.x || r >= shape.y) return;
  const __global T *row = (const __global T *)x + r * stride;
  float sum = row[c] * taps[1] + (c ? row[c - 1] * taps[0] : 0) + (c + 1 < shape.x ? row[c + 1] * taps[2] : 0);
  y[r * stride + c] = sum * scale * shape.z + (bias ? bias[c] : 0);
}

struct Item { uchar flag; float4 colour; short small; int2 place; };

__kernel void describe(__global double *y, struct Item it) {
  y[0] = it.flag, y[1] = it.colour.x, y[2] = it.colour.y, y[3] = it.colour.z, y[4] = it.colour.w;
  y[5] = it.small, y[6] = it.place.x, y[7] = it.place.y;
}

__kernel void add_up(__global const T *x, __global T *y, int n, int chunk, int threads) {
  __local T sums[64];
  const int start = (int)get_group_id(0) * chunk, end = min(start + chunk, n);
  T sum = 0;
  for (int i = start + get_local_id(0); i < end; i += threads) sum += x[i];
  sums[get_local_id(0)] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0)) return;
  for (int i = 1; i < threads; ++i) sum += sums[i];
  y[(int)get_group_id(0)] = sum;
}
