namespace tables { __constant__ float taps[4]; }
using tables::taps;

__global__ void filter(const void *x, const T *bias, T *y, int stride, float scale, const uint3 shape, float gain) {
  const unsigned r = blockIdx.y, c = blockIdx.x * blockDim.x + threadIdx.x;
  if (c >= shape.x || r >= shape.y) return;
  const T *row = (const T *)x + r * stride;
  float sum = row[c] * taps[1] + (c ? row[c - 1] * taps[0] : 0) + (c + 1 < shape.x ? row[c + 1] * taps[2] : 0);
  y[r * stride + c] = sum * scale * shape.z + (bias ? bias[c] : 0);
}

struct Item { unsigned char flag; float4 colour; short small; int2 place; };

__global__ void describe(double *y, Item it) {
  y[0] = it.flag, y[1] = it.colour.x, y[2] = it.colour.y, y[3] = it.colour.z, y[4] = it.colour.w;
  y[5] = it.small, y[6] = it.place.x, y[7] = it.place.y;
}

__global__ void add_up(const T *x, T *y, int n, int chunk, int threads) {
  __shared__ T sums[64];
  const int start = (int)blockIdx.x * chunk, end = min(start + chunk, n);
  T sum = 0;
  for (int i = start + threadIdx.x; i < end; i += threads) sum += x[i];
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x) return;
  for (int i = 1; i < threads; ++i) sum += sums[i];
  y[(int)blockIdx.x] = sum;
}

struct Span { const double *data; long long count; };

__global__ void last(struct Span span, double *y) { *y = span.data ? span.data[span.count - 1] : -1; }
